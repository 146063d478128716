"""The scheduler of a reader of the README. It takes every day to be 24 hours long."""

import os
import time

with open(os.environ["ONCEWARD_CRONTAB"]) as crontab:
    minute, hour, *_, job = crontab.readline().split()
while True:
    now = time.localtime()
    seconds = (int(hour) - now.tm_hour) * 3600 + (int(minute) - now.tm_min) * 60 - now.tm_sec
    time.sleep((seconds - 1) % 86400 + 1)
    os.system(job)
