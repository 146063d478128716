"""Turns what the soak test sees of one real schedule into events for the recurring monitors.

A service that has just started has no Jobs, so it is quiescent until it is sent a control. All from
there to the next start is one trace segment, in which the monitors allow any order of events.
"""

from itertools import count
from pathlib import Path

from msgspec import json

from onceward_properties.oracle.results import CheckResults
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors import ScheduleOracle
from onceward_service.gateway.messages import LogsBody
from onceward_spec.gateway.messages import SnapshotBody, StatusBody
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import ControlCommand, Reply, ReportToolCall, StatusQuery
from onceward_spec.recurring.lockstep import Limits

FEATURES = frozenset({"status", "unknown-starts"})
OUTCOME_BY_STATUS = {200: "completed", 202: "partial"}


def read_agent_log(file_name):
    """Return the fields of each line that the agents wrote, independently of the service."""
    return [line.split() for line in Path(file_name).read_text().splitlines()]


class SoakObserver:
    def __init__(self, create_command, now_ms):
        self.schedule_id, self.results = create_command.schedule, CheckResults()
        self.acknowledged_count = 0
        self._emit = ScheduleOracle(self.results, now_ms, Limits(), True, FEATURES, {}).observe
        self._emit(events.RequestSent(0, create_command, 0, None))
        self._emit(events.ReplyReceived(0, Reply("completed")))
        self._event_ids, self._process_index = count(1), 0
        self._is_acknowledged_by_body = {}
        self._archived_passages, self._was_paused = set(), False

    async def read_snapshot(self, client):
        body = SnapshotBody(client.project.name, self.schedule_id)
        return (await client.post("/snapshot", json.encode(body))).snapshot

    async def send_control(self, client, body):
        event_id = next(self._event_ids)
        command = ControlCommand(
            self.schedule_id, body.request, body.expected_revision, body.action
        )
        self._is_acknowledged_by_body[body] = False
        self._was_paused |= body.action == "pause"
        self._emit(events.ConcurrencyStarted())
        self._emit(events.RequestSent(event_id, command, self._process_index, None))
        path = "/run-now" if body.action == "run-now" else "/control"
        response = await client.post(path, json.encode(body))
        outcome = OUTCOME_BY_STATUS.get(response.status, "refused" if response.code else "unknown")
        self._emit(events.ReplyReceived(event_id, Reply(outcome)))
        if response.status in OUTCOME_BY_STATUS:
            self._is_acknowledged_by_body[body] = True
            self.acknowledged_count += 1

    async def check_after_restart(self, client, now_ms):
        """Check what the previous process did, and then the status of each request it was sent."""
        self._process_index += 1
        self._emit(events.ProcessRestarted())
        self._emit(events.WallClockSet(now_ms))
        snapshot = await self.read_snapshot(client)
        for entry in filter(None, (*snapshot.history, snapshot.pending)):
            if entry.passage not in self._archived_passages:
                await self._emit_passage_events(client, entry)
        self._archived_passages = {entry.passage for entry in snapshot.history}
        self._was_paused &= snapshot.pending is not None
        self._check_snapshot(snapshot)
        for body, is_acknowledged in self._is_acknowledged_by_body.items():
            status = await self._read_request_status(client, body)
            # After 64 controls, the monitors would attribute a missing record to eviction.
            assert status.verdict == "committed" or not is_acknowledged, body
        self._is_acknowledged_by_body = {}
        self._check_snapshot(await self.read_snapshot(client))

    async def _emit_passage_events(self, client, entry):
        session = f"ses_{entry.passage}"
        claim = PassageClaim(self.schedule_id, entry.trigger, entry.day, entry.request)
        # The runtime has logs, even if empty, for exactly the commands that it admitted.
        logs = await client.post("/logs", json.encode(LogsBody(self.schedule_id, session)))
        family = events.FamilyState(
            is_admitted=logs.status == 200, session_count=1, was_cut_or_interrupted=self._was_paused
        )
        self._emit(events.FamilyChanged(claim, family))
        if [session] in read_agent_log("ends"):
            report = ReportToolCall(session, "exit", "completed", "", True)
            self._emit(events.ReportToolCalled(claim, report, True, None))
            if not self._was_paused:  # A Pause may have ended it between that line and its exit.
                self._emit(events.ReportToolCalled(claim, report, True, Reply("completed")))

    async def _read_request_status(self, client, body):
        event_id = next(self._event_ids)
        identity = self.schedule_id, body.request, body.expected_revision, body.action
        self._emit(
            events.StatusQuerySent(event_id, StatusQuery(*identity), self._process_index, False)
        )
        response = await client.post(
            "/status", json.encode(StatusBody(client.project.name, *identity))
        )
        self._emit(events.ReplyReceived(event_id, Reply("completed", fate=response.fate)))
        return response.fate

    def _check_snapshot(self, snapshot):
        self._emit(events.QuiescenceReached(Reply("completed", snapshot=snapshot), None))
        assert not self.results.violations, (self.results.violations, snapshot)
