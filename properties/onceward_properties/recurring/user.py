"""The simulated user of one schedule, who acts on the last snapshot that they saw."""

from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from onceward_properties.recurring import actions, events
from onceward_properties.recurring.environment import RecurringEnvironment, RecurringHost
from onceward_spec.recurring import commands
from onceward_spec.recurring.commands import (
    ClockSetting,
    ControlAction,
    ControlCommand,
    CreateCommand,
    EditCommand,
    Reply,
    RoleProfile,
    ScheduleSnapshot,
    StatusQuery,
)

UserRequest = CreateCommand | ControlCommand | EditCommand
PROFILES = (RoleProfile(commands.COORDINATOR_ROLE, "planner"), RoleProfile("worker", "builder"))
FUTURE_REVISION_OFFSET = 1_000_000

_REVIVING_ACTIONS: tuple[ControlAction, ...] = ("play", "resume", "check")
_LONG_INSTRUCTIONS_PADDING = " Be thorough." * 1200
_BOUNDARY_FIELDS: dict[actions.BoundaryInput, dict[str, object]] = {
    "title-1": {"title": "0"},
    "title-60": {"title": "é" * 60},
    "title-60-astral": {"title": "😀" * 60},
    "title-61": {"title": "t" * 61},
    "title-61-combining": {"title": "e\u0301" * 30 + "e"},  # 31 graphemes, also after NFC.
    "title-empty": {"title": ""},
    "time-first": {"clock": ClockSetting("00:00", "UTC")},
    "time-last": {"clock": ClockSetting("23:59", "America/Port-au-Prince")},
    "time-24": {"clock": ClockSetting("24:30", "UTC")},
    "time-24-00": {"clock": ClockSetting("24:00", "UTC")},
    "time-minute-60": {"clock": ClockSetting("07:60", "UTC")},
    "time-prefixed": {"clock": ClockSetting("107:00", "UTC")},
    "time-suffixed": {"clock": ClockSetting("07:005", "UTC")},
    "zone-three-parts": {"clock": ClockSetting("07:00", "America/North_Dakota/New_Salem")},
    "zone-empty": {"clock": ClockSetting("07:00", "")},
    "schedule-taken": {"title": "Another mission"},
    "zone-unknown": {"clock": ClockSetting("07:00", "Mars/Olympus_Mons")},
    "instructions-16384": {"instructions": "i" * 16_384},
    "instructions-16385": {"instructions": "i" * 16_385},
    "watches-32": {"watches": tuple(f"chat-{index}" for index in range(32))},
    "watches-33": {"watches": tuple(f"chat-{index}" for index in range(33))},
    "request-100": {"request": "r" * 100},
    "request-101": {"request": "r" * 101},
    "request-spaced": {"request": "not an id"},
}
_get_visible_state = attrgetter("state", "pending", "history", "last_error")


def _build_create_command(
    environment: RecurringEnvironment, setup: actions.Setup, schedule_id: str
) -> CreateCommand:
    # A title is one line of fewer than 60 characters, even when counted in UTF-16 code units.
    title_sample = "".join(setup.text_sample.split())[:12]
    has_room = environment.limits.input_bytes > 8 * len(_LONG_INSTRUCTIONS_PADDING)
    padding = _LONG_INSTRUCTIONS_PADDING if setup.long_instructions and has_room else ""
    margin = " \n" if setup.text_sample else ""  # It must survive at both ends of the text.
    is_second = schedule_id != setup.schedule_ids[0]
    topic = "old" if is_second else "new"
    profiles = tuple(replace(each, name=each.name + "-2" * is_second) for each in PROFILES)
    idle_watches = tuple(f"idle-{index}" for index in range(setup.idle_watch_count))
    watches = (*setup.watches[:-1], *idle_watches, *setup.watches[-1:])
    return CreateCommand(
        schedule=schedule_id,
        request=f"{schedule_id}-create"[-actions.MAX_ID_LENGTH :],
        title=f"Mission{title_sample} {schedule_id[-20:]}",
        instructions=f"{margin}Summarise{setup.text_sample} what is {topic}.{padding}{margin}",
        clock=ClockSetting((is_second and setup.second_time) or setup.time, setup.zone),
        watches=watches if "watches" in environment.implementation.features else (),
        profiles=profiles[::-1] if setup.coordinator_last else profiles,
        task_mode="independent" if setup.independent else "native",
        template="wayfinder" if setup.independent else "custom",
    )


class SimulatedUser:
    """Performs the user's actions. Each method that takes an action returns whether it applied."""

    def __init__(
        self, environment: RecurringEnvironment, setup: actions.Setup, schedule: str
    ) -> None:
        self._environment = environment
        self._features = environment.implementation.features
        self.schedule = schedule
        self.create_command = _build_create_command(environment, setup, schedule)
        environment.instructions_bytes = len(self.create_command.instructions.encode())
        self._last_boundary_input: events.BoundaryInputSent | None = None
        self.snapshot: ScheduleSnapshot | None = None  # The last one that the user saw.
        self.snapshot_change_count = 0
        self.stale_revision: int | None = None  # The revision before the one in `snapshot`.
        self.requests: list[UserRequest] = []
        self.request_count = 0
        self.outcomes: dict[str, str] = {}  # By request ID. `completed` is never overwritten.
        self._proof_times: dict[str, int] = {}  # When each request was last signed.

    @property
    def has_last_error(self) -> bool:
        """Whether the last snapshot shows a `lastError`."""
        return self.snapshot is not None and self.snapshot.last_error is not None

    @property
    def current_settings(self) -> CreateCommand | EditCommand:
        """The command whose settings are in force, which the snapshot's title identifies."""
        if self.snapshot is not None and self.snapshot.title != self.create_command.title:
            for request in self.requests:
                if isinstance(request, EditCommand) and request.title == self.snapshot.title:
                    return request
        return self.create_command

    def observe_reply(self, reply: Reply) -> None:
        """Remember the snapshot in `reply`, if it has one."""
        previous, current = self.snapshot, reply.snapshot
        if current is None:
            return
        self.snapshot = current
        if previous is not None:
            if _get_visible_state(previous) != _get_visible_state(current):
                self.snapshot_change_count += 1
            if previous.revision < current.revision:
                self.stale_revision = previous.revision

    def create_schedule(self, _: actions.CreateSchedule) -> bool:
        """Send the create command, unless the user has seen the schedule."""
        if self.snapshot is not None:
            return False
        self._send_new_request(self.create_command)
        return True

    def send_boundary_input(self, action: actions.SendBoundaryInput) -> bool:
        """Create a schedule under a new ID, with the field of `action.boundary` replaced."""
        environment = self._environment
        schedule_id = f"edge-{environment.allocate_id()}"
        environment.boundary_schedule_ids.add(schedule_id)
        command = replace(self.create_command, schedule=schedule_id, request=schedule_id)
        command = replace(command, **_BOUNDARY_FIELDS[action.boundary])
        if action.boundary == "schedule-taken":
            if self.snapshot is None:
                return False
            command = replace(command, schedule=self.schedule)

        def handle_reply(reply: Reply) -> None:
            event = events.BoundaryInputSent(command, reply, command.schedule == self.schedule)
            self._last_boundary_input = None if event.is_id_taken else event
            environment.emit(self.schedule, event)

        environment.send_to_first_host(command, handle_reply)
        return True

    def send_control(self, action: actions.SendControl) -> bool:
        """Send the control of `action` under a new request ID."""
        if self.snapshot is None:
            return False
        control = self.get_reviving_action() if action.action == "revive" else action.action
        revision = {
            "seen": self.snapshot.revision,
            "stale": self.stale_revision,
            "future": self.snapshot.revision + FUTURE_REVISION_OFFSET,
        }[action.revision]
        if control is None or revision is None:
            return False
        command = ControlCommand(self.schedule, self._generate_request_id(), revision, control)
        if action.lost:
            return self._lose_request(command)
        self._send_new_request(command, action.second_process, action.proof_age_ms)
        return True

    def get_reviving_action(self) -> ControlAction | None:
        """Return the first of play, resume and check that the last snapshot makes available."""
        available = self.snapshot.actions if self.snapshot else ()
        return next((action for action in _REVIVING_ACTIONS if action in available), None)

    def retry_request(self, action: actions.RetryRequest) -> bool:
        """Send the request at `action.request_offset` again, or reuse its ID."""
        request = self._get_earlier_request(action.request_offset)
        if request is not None and action.altered:
            request = self._reuse_request_id(request)
        if request is None:
            return False
        now = self._environment.now
        proof_age_ms = now - self._proof_times.get(request.request, now) if action.old_proof else 0
        self._send_request(request, action.second_process, proof_age_ms)
        return True

    def read_request_status(self, action: actions.ReadRequestStatus) -> bool:
        """Read the status of the control or edit at `action.request_offset`."""
        request = self._get_earlier_request(action.request_offset)
        if "status" not in self._features or not isinstance(request, ControlCommand | EditCommand):
            return False
        query = self._build_query(request, with_proof=action.proof and not action.altered)
        if action.altered == "action":
            query = replace(query, action="pause" if query.action == "stop" else "stop")
        elif action.altered == "revision":
            query = replace(query, expected_revision=query.expected_revision + 1)
        host = self._select_host(action.second_process)
        self._send_query(query, host, is_altered=action.altered is not None)
        return True

    def read_all_statuses(self, action: actions.ReadAllStatuses) -> bool:
        """Read the status of every control and edit so far."""
        requests = [request for request in self.requests if not isinstance(request, CreateCommand)]
        if "status" not in self._features or not requests:
            return False
        self._environment.emit(self.schedule, events.StatusSweepStarted())
        for request in requests:
            query = self._build_query(request, with_proof=action.proofs)
            self._send_query(query, self._environment.hosts[0], is_altered=False)
        return True

    def edit_schedule(self, action: actions.EditSchedule) -> bool:
        """Send an edit with a new title, by which the monitors know which edit is in force."""
        if self.snapshot is None or "edit" not in self._features:
            return False
        settings = self.current_settings
        watches = tuple(
            watch
            for watch in self.create_command.watches
            if (watch in settings.watches) != (watch == action.toggle)
        )
        request_id = self._generate_request_id()
        command = EditCommand(
            schedule=self.schedule,
            request=request_id,
            expected_revision=self.snapshot.revision,
            title=f"Edit {self.request_count}",
            instructions=settings.instructions,
            clock=ClockSetting(action.time or settings.clock.time, settings.clock.zone),
            watches=watches,
        )
        self._send_new_request(command)
        return True

    def read_snapshot(self, action: actions.ReadSnapshot) -> bool:
        """Request a snapshot. In a quiescent environment the user has already seen their own."""
        if action.boundary:
            return self._read_boundary_snapshot()
        if self._environment.is_quiescent:
            return False
        query = commands.SnapshotQuery(self.schedule)
        self._environment.send_to_first_host(query, self.observe_reply)
        return True

    def _read_boundary_snapshot(self) -> bool:
        creation = self._last_boundary_input
        if creation is None:
            return False

        def handle_reply(reply: Reply) -> None:
            self._environment.emit(self.schedule, events.BoundarySnapshotRead(creation, reply))

        query = commands.SnapshotQuery(creation.command.schedule)
        self._environment.send_to_first_host(query, handle_reply)
        return True

    def _generate_request_id(self) -> str:
        self.request_count += 1
        return self._environment.ids.format_scoped_id(self.schedule, self.request_count)

    def _get_earlier_request(self, offset: int) -> UserRequest | None:
        return self.requests[-1 - offset] if offset < len(self.requests) else None

    def _reuse_request_id(self, request: UserRequest) -> ControlCommand | None:
        """Return another control with the ID of `request`, if a scheduler must notice the reuse."""
        is_completed = self.outcomes.get(request.request) == "completed"
        may_be_evicted = self.request_count >= self._environment.limits.controls
        if not (self.snapshot and isinstance(request, ControlCommand) and is_completed):
            return None
        if may_be_evicted:
            return None
        self.requests.remove(request)
        action: ControlAction = "play" if self.snapshot.state == "paused" else "pause"
        return ControlCommand(self.schedule, request.request, self.snapshot.revision, action)

    def _lose_request(self, command: ControlCommand) -> bool:
        if "status" not in self._features:
            return False
        self.requests.append(command)
        self._sign_request(command, proof_age_ms=0)
        self._environment.emit(self.schedule, events.RequestLost(command))
        return True

    def _send_new_request(
        self, request: UserRequest, second_process: bool = False, proof_age_ms: int = 0
    ) -> None:
        self.requests.append(request)
        self._send_request(request, second_process, proof_age_ms)

    def _send_request(self, request: UserRequest, second_process: bool, proof_age_ms: int) -> None:
        environment = self._environment
        host = self._select_host(second_process)
        command_id = environment.allocate_id()
        issued_at = self._sign_request(request, proof_age_ms)

        def handle_reply(reply: Reply) -> None:
            if self.outcomes.get(request.request) != "completed":
                self.outcomes[request.request] = reply.outcome
            self._emit_reply(command_id, reply)

        environment.emit(self.schedule, events.RequestSent(command_id, request, host.id, issued_at))
        signed_request = request if issued_at is None else replace(request, issued_at=issued_at)
        environment.send_command(command_id, signed_request, handle_reply, host)

    def _sign_request(self, request: UserRequest, proof_age_ms: int) -> int | None:
        """Return the time of a new proof for `request`, or None if it carries no proof."""
        if "proofs" not in self._features or isinstance(request, CreateCommand):
            return None
        issued_at = self._proof_times[request.request] = self._environment.now - proof_age_ms
        return issued_at

    def _build_query(self, request: ControlCommand | EditCommand, with_proof: bool) -> StatusQuery:
        return StatusQuery(
            schedule=self.schedule,
            request=request.request,
            expected_revision=request.expected_revision,
            action=request.action if isinstance(request, ControlCommand) else "edit",
            issued_at=self._proof_times.get(request.request) if with_proof else None,
        )

    def _send_query(self, query: StatusQuery, host: RecurringHost, is_altered: bool) -> None:
        environment = self._environment
        command_id = environment.allocate_id()
        sent = events.StatusQuerySent(command_id, query, host.id, is_altered)
        environment.emit(self.schedule, sent)
        environment.send_command(command_id, query, partial(self._emit_reply, command_id), host)

    def _select_host(self, second_process: bool) -> RecurringHost:
        """Return the first host or the second, which is booted on first use if one may join."""
        environment = self._environment
        if not second_process:
            return environment.hosts[0]
        if len(environment.hosts) == 1 and "transactions" in self._features:
            environment.emit(None, events.SecondProcessStarted())
            environment.boot()
        return environment.hosts[-1]

    def _emit_reply(self, command_id: int, reply: Reply) -> None:
        self._environment.state_change_count += 1
        self._environment.emit(self.schedule, events.ReplyReceived(command_id, reply))
