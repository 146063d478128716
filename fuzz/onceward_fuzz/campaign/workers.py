"""The process pool: it spreads work over the cores, and returns the results in order.

Workers are forked, so they inherit the work function and the items, and only indexes and results
cross the pipes. The standard pools do not fit, because a worker must keep one adapter process open
across its items, and must kill that adapter when the parent stops early or is terminated.
"""

import gc
import os
import platform
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple, cast

from onceward_fuzz.targets.child import kill_all_adapters
from onceward_properties.simulator.errors import AdapterError
lazy from onceward_fuzz.tracer.linux import terminate_with_parent

# A function that yields one result for each item, in order. It may take items ahead.
type Work[S, T] = Callable[[Iterator[S]], Iterator[T]]

_pipe_to_parent: Connection | None = None  # Set only in a worker.


class _StatusUpdate(NamedTuple):
    text: str


class _ItemRequest:
    """A worker asks for the index of its next item. The answer is None if there is none."""


def get_core_count() -> int:
    """Return the number of cores that this process may run on."""
    return os.process_cpu_count() or 1


def exit_on_sigterm() -> None:
    """Make SIGTERM and SIGHUP unwind the stack, so that no adapter or directory is left behind."""

    def raise_system_exit(signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_IGN)
        kill_all_adapters()  # The signal may have interrupted the code that normally does this.
        sys.exit(128 + signal_number)

    def handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        if unraisable.exc_type is SystemExit:  # In a finalizer, Python would print it and continue.
            os._exit(128 + signal.SIGTERM)
        sys.__unraisablehook__(unraisable)

    signal.signal(signal.SIGTERM, raise_system_exit)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, raise_system_exit)
    sys.unraisablehook = handle_unraisable


def run_in_workers[S, T](
    work: Work[S, T],
    items: Sequence[S],
    worker_count: int,
    isolate: bool = False,
    on_status: Callable[[str], None] | None = None,
) -> Generator[T]:
    """Yield the result of `work` for each of `items`, using up to `worker_count` worker processes.

    A worker takes the next item whenever it is free. With `isolate`, each item gets a new process.
    Otherwise a `worker_count` of 1 runs `work` in this process. `on_status` receives the text that
    workers pass to `report_status`.
    """
    if not items:
        return
    if min(worker_count, len(items)) < 2 and not isolate:
        yield from work(iter(items))
        return

    workers: dict[Connection, BaseProcess] = {}
    # For each worker that may still send a message: the items that it has taken and not finished.
    indices_by_pipe: dict[Connection, deque[int]] = {}
    results: dict[int, T] = {}
    unassigned = iter(range(len(items)))
    exhausted_pipes: set[Connection] = set()  # Of the workers that get no further item.

    def start_worker() -> None:
        if (index := next(unassigned, None)) is not None:
            indices_by_pipe[_start_worker(work, items, index, workers)] = deque([index])

    def handle_message(pipe: Connection) -> None:
        match _receive_message(pipe, workers[pipe]):
            case _StatusUpdate(text):
                if on_status:
                    on_status(text)
            case _ItemRequest():
                index = None if isolate else next(unassigned, None)
                pipe.send(index)
                if index is None:
                    exhausted_pipes.add(pipe)
                    start_worker()
                else:
                    indices_by_pipe[pipe].append(index)
            case result:
                results[indices_by_pipe[pipe].popleft()] = cast("T", result)
        if pipe in exhausted_pipes and not indices_by_pipe[pipe]:
            del indices_by_pipe[pipe]

    try:
        for _ in range(worker_count):
            start_worker()
        for index in range(len(items)):
            while index not in results:
                for pipe in cast("list[Connection]", wait(indices_by_pipe)):
                    handle_message(pipe)
            yield results.pop(index)
    finally:
        for worker in workers.values():
            worker.terminate()
        for pipe, worker in workers.items():
            worker.join()
            pipe.close()


def map_in_workers[S, T](
    work: Callable[[S], T], items: Sequence[S], progress: Callable[[float], None] | None = None
) -> list[T]:
    """Return `work(item)` for each of `items`, using every core.

    `progress` is called after each result with the fraction of `items` that is done.
    """
    exit_on_sigterm()
    results = []
    for result in run_in_workers(partial(map, work), items, get_core_count()):
        results.append(result)
        if progress:
            progress(len(results) / len(items))
    return results


def report_status(text: str) -> None:
    """In a worker, send `text` to the parent's `on_status` callback."""
    if _pipe_to_parent:
        _pipe_to_parent.send(_StatusUpdate(text))


def _start_worker[S, T](
    work: Work[S, T], items: Sequence[S], first_index: int, workers: dict[Connection, BaseProcess]
) -> Connection:
    """Fork a worker that starts at `first_index`, add it to `workers`, and return its pipe."""
    context = get_context("fork")
    parent_end, worker_end = context.Pipe()
    arguments = work, items, first_index, worker_end, [parent_end, *workers]
    worker = context.Process(target=_run_worker, args=arguments)
    worker.start()
    worker_end.close()
    workers[parent_end] = worker
    return parent_end


def _receive_message(pipe: Connection, worker: BaseProcess) -> object:
    try:
        message = pipe.recv()
    except EOFError, ConnectionError:
        worker.join()
        raise ChildProcessError(
            f"worker process {worker.pid} exited with status {worker.exitcode} and no result"
        ) from None
    if isinstance(message, AdapterError):
        raise message
    return message


def _run_worker[S, T](
    work: Work[S, T],
    items: Sequence[S],
    first_index: int,
    pipe: Connection,
    parent_ends: list[Connection],
) -> None:
    def request_index() -> int | None:
        pipe.send(_ItemRequest())
        return cast("int | None", pipe.recv())

    global _pipe_to_parent
    _pipe_to_parent = pipe
    for parent_end in parent_ends:
        parent_end.close()  # Then the pipe fails, and ends this worker, if the parent is killed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    exit_on_sigterm()
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        terminate_with_parent()  # Elsewhere a worker ends once its item is done.
    gc.freeze()  # Otherwise each full collection would touch, and so copy, the parent's memory.
    try:
        with suppress(EOFError, ConnectionError):  # The parent is gone.
            indices = chain([first_index], iter(request_index, None))
            for result in work(items[index] for index in indices):
                pipe.send(result)
    except AdapterError as error:
        pipe.send(error)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The worker is already exiting.
