"""The process pool that campaigns, proofs and the model checker share."""

import os
from functools import partial

import pytest

from onceward_fuzz.campaign.workers import report_status, run_in_workers
from onceward_properties.simulator.errors import AdapterError


def tag_with_pid(item):
    report_status(f"item {item}")
    return item, os.getpid()


@pytest.mark.parametrize(
    ("worker_count", "isolate", "process_count"),
    [(1, False, 1), (2, False, 2), (1, True, 5), (2, True, 5)],
)
def test_results_are_in_order_and_use_the_expected_processes(worker_count, isolate, process_count):
    results = list(run_in_workers(partial(map, tag_with_pid), range(5), worker_count, isolate))
    assert [item for item, _ in results] == [0, 1, 2, 3, 4]
    assert len({pid for _, pid in results}) == process_count


def test_status_from_a_worker_reaches_the_parent():
    statuses = []
    list(run_in_workers(partial(map, tag_with_pid), range(3), 2, on_status=statuses.append))
    assert sorted(statuses) == ["item 0", "item 1", "item 2"]


def raise_adapter_error(item):
    raise AdapterError(f"adapter failed on item {item}")


@pytest.mark.parametrize(
    ("function", "error_type", "message"),
    [
        (raise_adapter_error, AdapterError, "adapter failed on item 7"),
        (os._exit, ChildProcessError, "exited with status 7"),
    ],
)
def test_failure_in_a_worker_is_raised_in_the_parent(function, error_type, message):
    with pytest.raises(error_type, match=message):
        list(run_in_workers(partial(map, function), [7, 7], 2))
