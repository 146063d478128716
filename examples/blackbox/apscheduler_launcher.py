"""onceward check --blackbox -- python apscheduler_launcher.py [--unlimited-grace]"""

import os
import sys
from pathlib import Path

from apscheduler.events import EVENT_SCHEDULER_STARTED
from apscheduler.schedulers.blocking import BlockingScheduler
from apscheduler.triggers.cron import CronTrigger

scheduler = BlockingScheduler(timezone=os.environ["TZ"])
scheduler.add_jobstore("sqlalchemy", url=f"sqlite:///{os.environ['ONCEWARD_STATE_DIR']}/jobs.db")
options = {"misfire_grace_time": None} if "--unlimited-grace" in sys.argv else {}


def add_missing_jobs(_event):
    for line in Path(os.environ["ONCEWARD_CRONTAB"]).read_text().splitlines():
        cron, job = line.rsplit(" ", 1)
        if not scheduler.get_job(job):
            trigger = CronTrigger.from_crontab(cron, os.environ["TZ"])
            scheduler.add_job("subprocess:check_call", trigger, [job], id=job, **options)


scheduler.add_listener(add_missing_jobs, EVENT_SCHEDULER_STARTED)
scheduler.start()
