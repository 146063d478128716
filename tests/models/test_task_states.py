"""Two suspended coroutines are one task state only if nothing that they can still read differs."""

import pytest

from onceward.hosts.lockstep_ports import yield_call
from onceward.hosts.tasks import ProcessContext
from onceward.ports import PortError
from onceward_properties.refinement.tasks import CALL_FAILED, ProcedureRunner


async def discard_result():
    await yield_call("first")
    await yield_call("second")


async def overwrite_variable():
    value = await yield_call("first")
    value = await yield_call(value > 0)
    return value + 1


async def read_variable_later():
    value = await yield_call("first")
    await yield_call("second")
    return value


async def keep_result_on_stack():
    return await yield_call("first") + await yield_call("second")


async def keep_dead_variable_on_stack():
    value = await yield_call("first")
    return value + await yield_call("second")


async def read_variable_in_handler():
    value = await yield_call("first")
    try:
        value = await yield_call("second")
    except PortError:
        return value


async def read_variable_in_closure():
    value = await yield_call("first")

    def get_value():
        return value

    await yield_call("second")
    return get_value()


async def read_variable_in_next_iteration():
    value = await yield_call("first")
    while await yield_call("second") != CALL_FAILED:
        await yield_call(value)


async def iterate_over_result():
    for _ in await yield_call("first"):
        await yield_call("second")


def create_task_factory(procedure):
    """Return a function that gives the state of `procedure` after a sequence of call results."""
    runner = ProcedureRunner(ProcessContext(), lambda ports, purpose: procedure())

    def get_task(*call_results):
        task = runner.start("purpose", 0)
        for call_result in call_results:
            task = runner.resume(task, call_result, 0)
        return task

    return get_task


@pytest.mark.parametrize(
    ("procedure", "is_merged"),
    [
        (discard_result, True),
        (overwrite_variable, True),
        (read_variable_later, False),
        (keep_result_on_stack, False),
        (keep_dead_variable_on_stack, False),
        (read_variable_in_handler, False),
        (read_variable_in_closure, False),
        (read_variable_in_next_iteration, False),
    ],
)
def test_tasks_are_merged_only_if_the_first_result_cannot_be_read_again(procedure, is_merged):
    get_task = create_task_factory(procedure)
    assert (get_task(1) is get_task(2)) == is_merged


@pytest.mark.parametrize("items", [(1, 2, 3), (0, 0, 0), [1, 2, 3], range(3)])
def test_iterations_of_a_loop_are_distinct(items):
    get_task = create_task_factory(iterate_over_result)
    assert len({get_task(items), get_task(items, None), get_task(items, None, None)}) == 3


def test_task_can_be_resumed_with_several_results():
    get_task = create_task_factory(keep_dead_variable_on_stack)
    assert [get_task(10, second).result for second in (1, 2, 3)] == [11, 12, 13]


def test_failed_call_raises_port_error_in_the_procedure():
    assert create_task_factory(read_variable_in_handler)(7, CALL_FAILED).result == 7
