"""The types as which the outputs of a lockstep adapter are decoded.

They differ from the specification's in one respect. The harness never reads a stored value, so each
is kept as `Raw` JSON, and is neither parsed when it is written nor encoded when it is read.
"""

from collections.abc import Sequence

from msgspec import Raw

from onceward_spec.continuation.calls import RunCall
from onceward_spec.continuation.lockstep import ContinuationCallRequest, ContinuationStepOutput
from onceward_spec.protocol.store import Begin, Commit, Delete, Get, Put, Scan, Write
from onceward_spec.recurring.calls import JobCall, RuntimeCall
from onceward_spec.recurring.lockstep import RecurringCallRequest, RecurringStepOutput

_StoreCall = Get | Scan | Put[Raw] | Delete | Begin | Commit[Write[Raw]]


class _RecurringCallRequest(RecurringCallRequest, frozen=True):
    call: _StoreCall | RuntimeCall | JobCall


class _ContinuationCallRequest(ContinuationCallRequest, frozen=True):
    call: _StoreCall | RunCall


class RawRecurringOutput(RecurringStepOutput, frozen=True):
    """A `RecurringStepOutput` whose stored values are not parsed."""

    calls: Sequence[_RecurringCallRequest] | None = None


class RawContinuationOutput(ContinuationStepOutput, frozen=True):
    """A `ContinuationStepOutput` whose stored values are not parsed."""

    calls: Sequence[_ContinuationCallRequest] | None = None
