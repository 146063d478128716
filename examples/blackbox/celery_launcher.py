"""onceward check --blackbox -- python celery_launcher.py

Tasks run eagerly inside beat, which stands in for a broker and a worker.
"""

import os
import subprocess
from pathlib import Path

from celery import Celery
from celery.schedules import crontab

app = Celery(broker="memory://")
app.conf.update(timezone=os.environ["TZ"], task_always_eager=True)


@app.task
def run_job(job):
    subprocess.check_call([job])


for line in Path(os.environ["ONCEWARD_CRONTAB"]).read_text().splitlines():
    cron, job = line.rsplit(" ", 1)
    app.add_periodic_task(crontab.from_string(cron), run_job.s(job), name=job)
app.start(["beat", "--schedule", f"{os.environ['ONCEWARD_STATE_DIR']}/schedule"])
