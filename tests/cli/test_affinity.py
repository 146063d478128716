"""Pinning a worker and its adapter to one core. The clock is simulated, so nothing is timed."""

import os
import socket
import subprocess
import sys
from itertools import islice

import pytest

from onceward_fuzz.targets import affinity

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux"
)


@pytest.fixture
def adapter_pid():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as adapter:
        yield adapter.pid


@pytest.mark.parametrize(("pinned_seconds", "expects_pinning"), [(0.3, True), (2.0, False)])
def test_pinning_is_kept_only_if_it_is_faster(
    adapter_pid, monkeypatch, pinned_seconds, expects_pinning
):
    allowed_cores, now = os.sched_getaffinity(0), 0.0
    monkeypatch.setattr(affinity, "monotonic", lambda: now)
    tuner = affinity.AffinityTuner(adapter_pid)
    try:
        for _ in range(10 * affinity.WINDOW_ROUND_TRIPS):
            now += pinned_seconds if len(os.sched_getaffinity(0)) == 1 else 1.0
            tuner.count_round_trip()
        cores = os.sched_getaffinity(0)
        assert os.sched_getaffinity(adapter_pid) == cores <= allowed_cores
        assert (len(cores) == 1) == expects_pinning
    finally:
        tuner.unpin()
    assert os.sched_getaffinity(0) == os.sched_getaffinity(adapter_pid) == allowed_cores


def test_core_that_another_worker_claimed_is_avoided(adapter_pid, monkeypatch):
    monkeypatch.setattr(affinity, "_CLAIM_PREFIX", f"\0onceward-test-{os.getpid()}")
    first_core, second_core = islice(sorted(os.sched_getaffinity(0)), 2)
    tuner = affinity.AffinityTuner(adapter_pid)
    with socket.socket(socket.AF_UNIX) as other_claim:
        other_claim.bind(f"{affinity._CLAIM_PREFIX}-{first_core}-0")
        for _ in range(affinity.WARM_UP_ROUND_TRIPS):
            tuner.count_round_trip()
        cores = os.sched_getaffinity(0)
        tuner.unpin()
    assert cores == {second_core}
