"""DBOS on the `scheduler` profile: onceward check -- python dbos_adapter.py"""

import argparse
from collections import Counter
from time import sleep

import harness
import time_machine
from dbos import DBOS
from sqlalchemy import Engine, event

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backfill", action="store_true", help="automatic_backfill=True")
parser.add_argument("--serial", action="store_true", help="a queue with global_concurrency=1")
options = parser.parse_args()
QUEUE = "serial" if options.serial else "_dbos_internal_queue"
statement_counts = Counter()
run_effect = DBOS.step(name="effect")(harness.run)


@DBOS.workflow()
def run_daily_job(scheduled_at, context):
    run_effect(DBOS.workflow_id, round(scheduled_at.timestamp() * 1000))


@event.listens_for(Engine, "before_cursor_execute")
def count_statement(connection, cursor, sql, *_):
    """Count polls and enqueued workflows. DBOS has no other signal that it is idle."""
    if "FROM main.workflow_schedules" in sql and "schedule_name = ?" not in sql:
        statement_counts["poll"] += 1
    elif sql.startswith("INSERT INTO main.workflow_status"):
        statement_counts["enqueue"] += 1


def count_unfinished_runs():
    DBOS.wake_queue(QUEUE)
    count = len(DBOS.list_workflows(status=["ENQUEUED", "PENDING"], load_input=False))
    return min(count, 1) if options.serial else count  # The rest wait behind a held run.


class Adapter:
    """Hosts DBOS with one daily schedule."""

    def open(self, folder, time, zone, first):
        config = {"name": "daily", "system_database_url": f"sqlite:///{folder}/dbos.sqlite"}
        dbos = DBOS(config={**config, "scheduler_polling_interval_sec": 0.01})
        DBOS.launch()
        if options.serial:
            DBOS.register_queue(QUEUE, global_concurrency=1)
        if first:
            DBOS.create_schedule(
                schedule_name="daily",
                workflow_fn=run_daily_job,
                schedule=f"{int(time[3:])} {int(time[:2])} * * *",
                cron_timezone=zone,
                automatic_backfill=options.backfill,
                queue_name=QUEUE if options.serial else None,
            )
        while not dbos._background_lease.held():  # Until then it polls, but fires nothing.
            sleep(0.002)
        self.tick()

    def tick(self):
        # DBOS is idle once a whole pass, from one poll to the next, enqueues nothing.
        enqueue_count = None
        while enqueue_count != statement_counts["enqueue"]:
            enqueue_count = statement_counts["enqueue"]
            target_poll_count = statement_counts["poll"] + 2
            while statement_counts["poll"] < target_poll_count:
                sleep(0.002)
        harness.settle(count_unfinished_runs)

    def pause(self):
        DBOS.pause_schedule("daily")
        self.tick()

    def resume(self):
        DBOS.resume_schedule("daily")


clock = time_machine.travel(0, tick=False).start()
harness.serve("DBOS", Adapter(), lambda now: clock.move_to(now / 1000), ["pause"])
