"""The reference behind the wire protocol, as `onceward adapter` serves it."""

from collections import defaultdict
from typing import IO, Literal

from msgspec import DecodeError, Raw, Struct, ValidationError, json
from msgspec.structs import replace

from onceward import clock
from onceward.hosts.continuation import ContinuationProcess
from onceward.hosts.lockstep import LockstepProcess
from onceward_fuzz.targets import cron_clock
from onceward_properties.oracle.calendar import get_offset_ms
from onceward_spec.continuation import lockstep as continuation
from onceward_spec.protocol import wire
from onceward_spec.protocol.lockstep import StepOutput, StepParams, StepResult
from onceward_spec.recurring.lockstep import FEATURES, INPUTS

INVALID_REQUEST = -32600  # JSON-RPC's code for valid JSON that is not a request.
# For each lockstep profile: its process class, and the decoder of each of its input methods.
_LOCKSTEP_PROFILES = {
    profile: (process_class, {each.method: json.Decoder(each) for each in input_types})
    for profile, process_class, input_types in (
        ("recurring", LockstepProcess, INPUTS),
        ("continuation", ContinuationProcess, continuation.INPUTS),
    )
}


class _BootParams(Struct):
    profile: Literal["recurring", "continuation"] = "recurring"


class _RpcRequest(Struct):
    id: int | str
    method: str
    params: Raw = Raw(b"{}")


_decode_request = json.Decoder(_RpcRequest).decode


def build_hello_result(mutant_name: str | None) -> wire.HelloResult:
    """Return the reference's reply to `hello`, with `mutant_name` in its name if there is one."""
    name = f"the reference with {mutant_name}" if mutant_name else "the reference"
    return wire.HelloResult(
        name, ("clock", *_LOCKSTEP_PROFILES), (*FEATURES, *continuation.FEATURES, "cron")
    )


class _Instance:
    """One lockstep process of the reference. Each `boot` replaces it, and selects its profile."""

    def __init__(self) -> None:
        self._start_process("recurring")

    def accepts(self, method: str) -> bool:
        return method in self._input_decoders

    def send(self, method: str, params: Raw) -> StepOutput:
        if method == "boot":
            self._start_process(json.decode(params, type=_BootParams).profile)
        if not self.accepts(method):
            raise ValueError(f"`{method}` is not an input of this profile")
        message = self._input_decoders[method].decode(params)
        if not self._process.expects(message):
            raise ValueError(f"no task is waiting for this `{method}`")
        return self._process.send(message)

    def _start_process(self, profile: str) -> None:
        process_class, self._input_decoders = _LOCKSTEP_PROFILES[profile]
        self._process = process_class()


class ReferenceAdapter:
    """A JSON-RPC server for the `clock` and lockstep profiles. `hello` is its first result."""

    def __init__(self, hello: wire.HelloResult) -> None:
        self._hello = replace(hello, features=(*(hello.features or ()), "instances"))
        self._instances = defaultdict[int, _Instance](_Instance)

    def serve(self, requests: IO[bytes], responses: IO[bytes]) -> None:
        """Write one line to `responses` for each line of `requests`, until that ends."""
        for line in requests:
            if line.strip():
                responses.write(self.handle_line(line))
                responses.flush()

    def handle_line(self, line: bytes) -> bytes:
        """Return the response line, a result or an error, for the request in `line`."""
        try:
            request = _decode_request(line)
        except ValidationError as error:
            return _encode_error(None, INVALID_REQUEST, str(error))
        except (DecodeError, UnicodeError, RecursionError) as error:
            return _encode_error(None, wire.PARSE_ERROR, str(error))
        try:
            result = self._call_method(request.method, request.params)
        except (DecodeError, ValueError, OverflowError) as error:
            return _encode_error(request.id, wire.INVALID_PARAMS, str(error))
        if result is None:
            return _encode_error(request.id, wire.METHOD_NOT_FOUND, f"no method {request.method}")
        return json.encode({"jsonrpc": "2.0", "id": request.id, "result": result}) + b"\n"

    def _call_method(self, method: str, params: Raw) -> wire.Message | None:
        """Return the result of `method`, or None if there is no such method."""
        if method == "step":
            inputs = json.decode(params, type=StepParams[Raw]).inputs
            return StepResult(
                [self._instances[each.instance].send(each.method, each.params) for each in inputs]
            )
        if self._instances[0].accepts(method):
            return self._instances[0].send(method, params)
        if method == "clock.next":
            query = json.decode(params, type=wire.NextDueParams)
            if query.cron is not None:
                at = cron_clock.get_next_cron_due(query.cron, query.zone, query.after)
                return wire.NextDueResult(at)
            daily_clock = clock.DailyClock(query.time or "", query.zone)
            return wire.NextDueResult(clock.next_due(daily_clock, query.after).at)
        if method == "clock.offset":
            offset_query = json.decode(params, type=wire.OffsetParams)
            validated_zone = clock.DailyClock("00:00", offset_query.zone).zone
            return wire.OffsetResult(get_offset_ms(validated_zone, offset_query.at))
        return self._hello if method == "hello" else None


def _encode_error(request_id: int | str | None, code: int, message: str) -> bytes:
    error = wire.RpcErrorObject(code, message)
    return json.encode({"jsonrpc": "2.0", "id": request_id, "error": error}) + b"\n"
