"""cronsim on the `clock` profile: onceward check -- python cronsim_adapter.py"""

from clock_adapter import serve
from cronsim import CronSim

serve("cronsim", lambda cron, after: next(CronSim(cron, after)), ["cron"])
