"""Running many scenarios at once in one adapter process, which has the feature `instances`.

Theory of operation
-------------------
A round trip costs about as much as the work that it carries, because each side starts with cold
caches. So scenarios run side by side, each on its own instance of the scheduler, and one `step`
request carries the inputs of many.

A scenario is ordinary blocking code, and runs in a greenlet. To send an input, it queues the input
and switches to the multiplexer, which resumes it when the output has arrived. Several requests are
open at once, so that the adapter works on one while the harness works on another.

Each instance receives exactly the inputs that its scenario would send to a process of its own.
Results therefore do not depend on the interleaving, unless the adapter's instances share state.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, islice
from typing import Any

from greenlet import getcurrent, greenlet
from msgspec import json

from onceward_fuzz.targets.base import Target
from onceward_fuzz.targets.channel import Channel
from onceward_fuzz.targets.stdio import WireTarget
from onceward_properties.simulator.host import Process
from onceward_spec.protocol.lockstep import (
    CallResultInput,
    InstanceInput,
    StepInput,
    StepOutput,
    StepParams,
    StepResult,
)

MAX_RUNNING_SCENARIO_COUNT = 48
MAX_OPEN_REQUEST_COUNT = 3


@dataclass(slots=True)
class _StepRequest:
    """The `inputs` of one request, and each greenlet in `waiters` with its number of them."""

    inputs: list[InstanceInput[StepInput]] = field(default_factory=list)
    waiters: list[tuple[greenlet, int]] = field(default_factory=list)


def can_multiplex(target: Target) -> bool:
    """Return whether `target` is another program, and has the feature `instances`."""
    is_program = isinstance(target, WireTarget) and bool(target.command)
    return is_program and "instances" in target.features


class Multiplexer:
    """Shares the adapter process of `target` among the scenarios of one lockstep profile."""

    def __init__(self, target: Target) -> None:
        assert isinstance(target, WireTarget), "can_multiplex(target) must be true"
        channel = target.connections[0]
        assert isinstance(channel, Channel)
        channel.enlarge_pipes()
        self._target, self._channel = target, channel
        self._greenlet = getcurrent()
        self._instance_numbers = count()
        self._output_type: type[StepOutput] = StepOutput
        self._next_request = _StepRequest()
        self._open_requests: deque[tuple[int, _StepRequest]] = deque()  # With their IDs.

    def map[S, T](self, run: Callable[[WireTarget, S], T], items: Iterator[S]) -> Generator[T]:
        """Yield `run(target, item)` for each of `items` in order, while later ones also run."""
        tasks: deque[greenlet] = deque()  # In the order of `items`, until each result is yielded.
        results: dict[greenlet, T] = {}
        idle_targets: list[WireTarget] = []
        finished_count = 0

        def run_task(item: S) -> None:
            nonlocal finished_count
            target = idle_targets.pop() if idle_targets else _InstanceTarget(self._target, self)
            results[getcurrent()] = run(target, item)
            idle_targets.append(target)
            finished_count += 1

        try:
            while True:
                running_count = len(tasks) - len(results)
                for item in islice(items, self._get_start_count(running_count, finished_count)):
                    tasks.append(greenlet(run_task))
                    tasks[-1].switch(item)
                if not tasks:
                    return
                self._send_or_receive()
                while tasks and tasks[0] in results:
                    yield results.pop(tasks.popleft())
        finally:
            for task in tasks:
                task.throw()

    def create_process(self, output_type: type[StepOutput]) -> Process:
        """Return a new instance, whose outputs have `output_type`."""
        self._output_type = output_type
        return _InstanceProcess(self, next(self._instance_numbers))

    def exchange(self, inputs: list[InstanceInput[StepInput]]) -> list[StepOutput]:
        """Suspend the calling scenario until the outputs for `inputs` have arrived."""
        request = self._next_request
        request.inputs += inputs
        request.waiters.append((getcurrent(), len(inputs)))
        outputs: list[StepOutput] = self._greenlet.switch()
        return outputs

    def _get_start_count(self, running_count: int, finished_count: int) -> int:
        """Return how many scenarios to start now, so that the open requests are of equal size.

        The first scenario runs alone, because the caller may need no other.
        """
        limit = min(MAX_RUNNING_SCENARIO_COUNT, 1 + 4 * finished_count)
        free_slot_count = -(-limit // MAX_OPEN_REQUEST_COUNT) - len(self._next_request.waiters)
        return max(0, min(limit - running_count, free_slot_count))

    def _send_or_receive(self) -> None:
        """Send the queued inputs if another request may be open. Else receive the oldest result."""
        channel, request = self._channel, self._next_request
        if request.inputs and len(self._open_requests) < MAX_OPEN_REQUEST_COUNT:
            request_id = channel.send_request("step", StepParams(request.inputs))
            self._open_requests.append((request_id, request))
            self._next_request = _StepRequest()
        elif self._open_requests:
            request_id, request = self._open_requests.popleft()
            decoder = _get_result_decoder(self._output_type)
            outputs = channel.receive_result(request_id, "step", decoder).outputs
            if len(outputs) != len(request.inputs):
                counts = f"{len(outputs)} outputs for {len(request.inputs)} inputs"
                raise channel.build_error(f"its result for `step` has {counts}")
            start = 0
            for task, input_count in request.waiters:
                task.switch(outputs[start : start + input_count])
                start += input_count


@dataclass(frozen=True, slots=True)
class _InstanceProcess:
    multiplexer: Multiplexer
    number: int

    def send(self, message: StepInput) -> StepOutput:
        return self.multiplexer.exchange([InstanceInput(self.number, message.method, message)])[0]

    def send_results(self, results: Sequence[CallResultInput]) -> list[StepOutput]:
        return self.multiplexer.exchange(
            [InstanceInput(self.number, result.method, result) for result in results]
        )


class _InstanceTarget(WireTarget):
    """Like `target`, but each of its processes is an instance of `multiplexer`."""

    def __init__(self, target: WireTarget, multiplexer: Multiplexer) -> None:
        super().__init__(lambda: target.connections[0])
        self.hello, self.features = target.hello, target.features
        self._multiplexer = multiplexer
        self._processes: dict[int, Process] = {}

    def _get_process(self, index: int, output_type: type[StepOutput]) -> Process:
        if index not in self._processes:
            self._processes[index] = self._multiplexer.create_process(output_type)
        return self._processes[index]


@cache
def _get_result_decoder(output_type: Any) -> json.Decoder[StepResult[Any]]:
    return json.Decoder(StepResult[output_type])
