"""`onceward serve` with contracts on, short intervals, a small run budget and an offset clock.

The file `clock-offset` in ONCEWARD_HOME has the offset in milliseconds.
With ONCEWARD_TEST_ANNOUNCE it prints a line when its imports are done. ONCEWARD_TEST_MUTANT names
a mutant to apply.
"""

import os
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from onceward.recurring.decisions import timing
from onceward_fuzz.cli import main
from onceward_service import clock, retention, service
from onceward_service.project import ProjectDirectory
from onceward_service.recurring import time_limit
from onceward_service.runtimes import retained_files, runs
lazy from onceward_fuzz.mutants import MUTANTS
lazy from onceward_fuzz.targets.patching import patch_reference


def read_offset_ms():
    return int(Path(os.environ["ONCEWARD_HOME"], "clock-offset").read_text())


def get_offset_time_ms():
    return clock.get_wall_time_ms() + read_offset_ms()


def parse_test_settings(*arguments, parse=service.parse_settings):
    return replace(parse(*arguments), tree_run_limit=5)


def announce_and_create(project, create=ProjectDirectory.create):
    print("starting", flush=True)
    create(project)


if os.environ.get("ONCEWARD_TEST_ANNOUNCE"):
    ProjectDirectory.create = announce_and_create
service.parse_settings = parse_test_settings
timing.HINT_DEBOUNCE_MS = 20
clock.JUMP_CHECK_INTERVAL_S = runs.RETRY_INTERVAL_S = service.STANDBY_POLL_INTERVAL_S = 0.05
retained_files.POLL_INTERVAL_S = 0.05
retention.RETENTION_INTERVAL_S = 0.5
time_limit.time = SimpleNamespace(monotonic=lambda: time.monotonic() + read_offset_ms() / 1000)
service.ServiceOptions = partial(service.ServiceOptions, clock=get_offset_time_ms)
if "--opencode" in sys.argv:
    import_module("onceward_service.runtimes.opencode").RECONNECT_DELAY_S = 0.2
with ExitStack() as stack:
    if mutant_id := os.environ.get("ONCEWARD_TEST_MUTANT"):
        stack.enter_context(patch_reference(MUTANTS[mutant_id].replacement))
    main(["serve", *sys.argv[1:]])
