"""Serves the reference as a complete scheduler, so that the `scheduler` profile has a known result.

The reference runs in a simulated environment of its own, whose store and sessions are
saved in the state directory after the end of a run is reported and before the start of one is. So a
SIGKILL loses only what it would lose in a real deployment.
"""

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from msgspec import json

from onceward_fuzz.targets import state_file
from onceward_properties.recurring import actions, events
from onceward_properties.recurring.agents import SimulatedAgents
from onceward_properties.recurring.environment import RecurringEnvironment
from onceward_properties.recurring.reference import ReferenceImplementation
from onceward_properties.recurring.user import SimulatedUser
from onceward_spec.protocol import wire
from onceward_spec.recurring import commands
from onceward_spec.zones import MINUTE_MS


class SchedulerAdapter:
    """An adapter that reports itself as `name`, and writes its messages to `out`."""

    def __init__(self, name: str, out: IO[bytes]) -> None:
        self._hello_result = wire.HelloResult(name, ("scheduler",), ("pause",))
        self._out = out
        self._admitted_days: list[str] = []
        self._pending_day: str | None = None

    def serve(self, lines: Iterable[bytes]) -> None:
        """Handle each JSON-RPC message in `lines`."""
        for line in lines:
            message = json.decode(line)
            if "method" in message:
                result = self._handle_request(message["method"], message["params"])
                self._send_message(id=message["id"], result=result)
            elif message["id"] == "run.start":
                self._agents.finish_work(actions.FinishWork("completed"))
                self._environment.run_until_idle()
                self._tick(self._environment.now)

    def _handle_request(self, method: str, params: dict[str, Any]) -> wire.HelloResult | None:
        if method == "hello":
            return self._hello_result
        if method == "scheduler.open":
            self._open(params)
        elif method != "scheduler.tick":
            self._user.send_control(
                actions.SendControl("pause" if method == "scheduler.pause" else "revive")
            )
        self._tick(params["now"])
        return None

    def _open(self, params: dict[str, Any]) -> None:
        setup = actions.Setup(params["now"], params["time"], params["zone"])
        self._state_path = Path(params["folder"], "environment.pickle")
        environment = self._environment = RecurringEnvironment(
            ReferenceImplementation(), setup, self._observe_event
        )
        self._user, self._agents = (
            SimulatedUser(environment, setup, "job"),
            SimulatedAgents(environment, "job", False),
        )
        if not params["first"]:
            runtime, saved_state = environment.runtime, pickle.loads(self._state_path.read_bytes())
            environment.store.values, runtime.sessions, runtime.families = saved_state[:3]
            self._user.request_count, self._pending_day = saved_state[3:]
        environment.crash()
        if params["first"]:
            self._user.create_schedule(actions.CreateSchedule())
            self._read_snapshot()
            self._user.send_control(actions.SendControl("play"))

    def _tick(self, now: int) -> None:
        """Set the wall clock to `now`, and fire every timer and the next one that it sets."""
        environment = self._environment
        environment.now = now
        for _ in range(2):
            environment.run_until_idle()
            environment.uptime_ms += 60 * MINUTE_MS
        snapshot = self._read_snapshot()
        previous_pending_day, self._pending_day = (
            self._pending_day,
            snapshot.pending.day if snapshot.pending else None,
        )
        if any(result.day == previous_pending_day for result in snapshot.history):
            self._send_message(id="run.end", method="run.end", params={"run": previous_pending_day})
        runtime = environment.runtime
        saved_state = (environment.store.values, runtime.sessions, runtime.families)
        data = pickle.dumps((*saved_state, self._user.request_count, self._pending_day))
        state_file.save_state(self._state_path, data)
        while self._admitted_days:
            self._send_message(
                id="run.start", method="run.start", params={"run": self._admitted_days.pop(0)}
            )

    def _read_snapshot(self) -> commands.ScheduleSnapshot:
        self._environment.run_until_idle()
        self._user.observe_reply(
            self._environment.run_fault_free_command(commands.SnapshotQuery("job"))
        )
        assert self._user.snapshot is not None
        return self._user.snapshot

    def _observe_event(self, _: str | None, event: events.Event) -> None:
        if isinstance(event, events.StartMessageAdmitted):
            self._admitted_days.append(event.claim.day or "manual")

    def _send_message(self, **fields: object) -> None:
        self._out.write(json.encode({"jsonrpc": "2.0", **fields}) + b"\n")
        self._out.flush()
