"""croniter on the `clock` profile: onceward check -- python croniter_adapter.py"""

from datetime import datetime

from clock_adapter import serve
from croniter import croniter

serve("croniter", lambda cron, after: croniter(cron, after).get_next(datetime), ["cron"])
