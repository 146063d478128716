"""The steps that a task's store call can take."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from onceward_properties.refinement.interned import Interned
from onceward_properties.refinement.tasks import CALL_FAILED, TaskState
from onceward_properties.simulator.store import STORE_OPERATIONS, SimulatedStore
from onceward_spec.protocol.store import Begin, Commit

type InternedStore = Interned[SimulatedStore]

ATOMIC_TRANSACTIONS = "a transaction is one step"


class StoreStep(NamedTuple):
    """The store and the task after a store call, and whether the call was made to fail."""

    store: InternedStore
    task: TaskState
    is_fault: bool = False


def create_store(values: dict[str, Any]) -> InternedStore:
    """Return a store that holds `values`."""
    store = SimulatedStore()
    store.values.update(values)
    return Interned(store)


def is_store_call(call: object) -> bool:
    """Return whether `call` is a call of the store port."""
    return type(call) in STORE_OPERATIONS


def is_commit(call: object) -> bool:
    """Return whether `call` ends a transaction, which `get_store_steps` never stops before."""
    return type(call) is Commit


def apply_store_call(store: InternedStore, task: TaskState) -> tuple[InternedStore, Any]:
    """Return `store` after the call that `task` is suspended at, and the call's result."""
    return store.apply(_apply_call, task)


def get_store_steps(
    store: InternedStore,
    task: TaskState,
    resume: Callable[[TaskState, Any], TaskState],
    may_fail: bool,
) -> Iterator[StoreStep]:
    """Yield each outcome of the store call of `task`, taking a whole transaction as one step.

    With `may_fail`, the call can also fail with no effect, or take effect and lose its reply.
    """
    if may_fail:
        yield StoreStep(store, resume(task, CALL_FAILED), is_fault=True)
    if type(task.call) is Begin:
        task = resume(task, apply_store_call(store, task)[1])
    changed_store, result = apply_store_call(store, task)
    yield StoreStep(changed_store, resume(task, result))
    if may_fail and changed_store is not store:
        yield StoreStep(changed_store, resume(task, CALL_FAILED), is_fault=True)


def _apply_call(store: SimulatedStore, task: TaskState) -> Any:
    # A transaction is open exactly while a task is suspended at its commit, so the tasks record it.
    store.in_transaction = type(task.call) is Commit
    return STORE_OPERATIONS[type(task.call)](store, task.call)
