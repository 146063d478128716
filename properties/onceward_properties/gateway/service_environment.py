"""The service's environment: the recurring one, with forms and the callback to the gateway."""

from collections.abc import Callable
from typing import Any

from onceward.gateway.decisions.marks import FormMarks
from onceward.hosts.gateway import ServiceProcess
from onceward.recurring.decisions.document import ControlRecord, Schedule
from onceward.recurring.procedures.storage import get_schedule_key
from onceward_properties.gateway import events
from onceward_properties.recurring.actions import Setup
from onceward_properties.recurring.environment import RecurringEnvironment, RecurringHost
from onceward_properties.simulator.environment import CallRejectedError, EventSink
from onceward_spec.gateway import calls
from onceward_spec.gateway.state import Form, Intent, Principal, SessionOrigin
from onceward_spec.protocol import store
from onceward_spec.protocol.lockstep import CallRequest, CallResultInput
from onceward_spec.recurring.lockstep import FEATURES

SECRET = b"shared by the gateway and the service"
PROJECT = "project"
LOCATION = "main"
OTHER_LOCATION = "spare"  # It has no schedules.


class _ServiceImplementation:
    """The reference service, in the form in which `RecurringEnvironment` takes a target."""

    features = frozenset(FEATURES)

    def get_recurring_process(self, index: int) -> ServiceProcess:
        return ServiceProcess(SECRET, (PROJECT, LOCATION))


class ServiceEnvironment(RecurringEnvironment):
    """Hosts the reference service, and reports what it stores to `emit`.

    `revalidate_principal` is the service's callback to the gateway.
    """

    OBSERVED_CALL_TYPES = frozenset((store.Commit,))

    def __init__(
        self, few_records: bool, emit: EventSink, revalidate_principal: Callable[[Principal], bool]
    ) -> None:
        super().__init__(_ServiceImplementation(), Setup(few_records=few_records), emit)
        self._revalidate_principal = revalidate_principal
        self.forms: dict[str, Form] = {}
        self.origins: dict[str, SessionOrigin] = {}  # By session ID.

    def find_schedule(self, schedule_id: str) -> Schedule | None:
        """Return the stored document of `schedule_id`, or None if there is none."""
        schedule: Schedule | None = self.store.values.get(get_schedule_key(schedule_id))
        return schedule

    def answer_form(self, form_id: str, answer: str, request_number: int | None) -> None:
        """Store `answer` in the form `form_id`, or raise `CallRejectedError` if it has one.

        `request_number` is the gateway request that forwarded `answer`. Only the monitors see it.
        """
        form = self.forms[form_id]
        if form.answer is not None:
            raise CallRejectedError
        self.forms[form_id] = Form(form.session, answer)
        self.emit(None, events.FormAnswered(form_id, request_number))

    def _apply_runtime_call(self, host: RecurringHost, call: Any) -> Any:
        match call:
            case calls.RevalidatePrincipal():
                return self._revalidate_principal(call.principal)
            case calls.ReadForm():
                return self.forms.get(call.form)
            case calls.ReadOrigin():
                return self.origins.get(call.session)
        return super()._apply_runtime_call(host, call)

    def _on_call_issued(self, call: store.Commit) -> None:
        """Emit `RecordWriteIssued` if the commit `call` adds a control record."""
        for write in call.writes:
            schedule = write.value
            if isinstance(schedule, Schedule) and schedule.controls:
                record = schedule.controls[-1]
                is_new = record.revision == schedule.revision and write.key in self.store.values
                if is_new and (intent := _build_intent(schedule, record)):
                    self.emit(None, events.RecordWriteIssued(intent))

    def _apply_call(self, host: RecurringHost, call: CallRequest) -> CallResultInput:
        """Apply `call`, and emit an event for each schedule or mark that it has stored."""
        result = super()._apply_call(host, call)
        if isinstance(call.call, store.Commit):
            for write in call.call.writes:
                if isinstance(write.value, FormMarks):
                    form_id = write.key.rpartition("/")[2]
                    self.emit(None, events.MarksStored(form_id, write.value.attempts))
                elif isinstance(write.value, Schedule):
                    self.emit(None, _describe_schedule(write.value))
        return result


def _describe_schedule(schedule: Schedule) -> events.ScheduleStored:
    recorded, completed, completed_edits = [], [], []
    for record in schedule.controls:
        if intent := _build_intent(schedule, record):
            recorded.append(intent)
            if record.completed:
                completed.append(intent)
        elif record.completed:
            completed_edits.append(record.request)
    return events.ScheduleStored(
        schedule.id,
        schedule.revision,
        tuple(recorded),
        tuple(completed),
        tuple(completed_edits),
        coordinator=schedule.pending.passage.session if schedule.pending else None,
    )


def _build_intent(schedule: Schedule, record: ControlRecord) -> Intent | None:
    """Return the identity of the control in `record`, or None if `record` is that of an edit."""
    if record.action == "edit":
        return None
    return Intent(LOCATION, schedule.id, record.request, record.expected_revision, record.action)
