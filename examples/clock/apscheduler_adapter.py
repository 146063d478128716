"""APScheduler on the `clock` profile: onceward check -- python apscheduler_adapter.py

It does not declare the feature `cron`, because its weekday 0 is Monday and not Sunday.
"""

from datetime import UTC, timedelta

from apscheduler.triggers.cron import CronTrigger
from clock_adapter import serve


def get_next_due(cron, after):
    # The trigger returns an instant at or after `now`, so ask from one millisecond later.
    now = (after.astimezone(UTC) + timedelta(milliseconds=1)).astimezone(after.tzinfo)
    return CronTrigger.from_crontab(cron, after.tzinfo).get_next_fire_time(None, now)


serve("APScheduler", get_next_due)
