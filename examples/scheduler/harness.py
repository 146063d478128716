"""The protocol side of a Python adapter for the `scheduler` profile. Copy it beside your adapter.

    class Adapter:
        def open(self, folder, time, zone, first): ...  # The job's body calls harness.run().
        def tick(self): ...                             # Ends with harness.settle(...).
        def pause(self): ...                            # Optional, together with resume.
        def add(self, job, time, zone): ...             # With the feature "several-jobs".

    harness.serve("mine", Adapter(), set_clock, features=["pause"])

Importing this module reserves stdout for the protocol: all other output goes to stderr.

Requests go in both directions. onceward sends `scheduler.*` requests, each of which sets the clock
and calls one method of the adapter. The job's body sends `run.start` and `run.end`. onceward
simulates a long run by delaying its response to `run.start`; such a run is "held".
"""

import json
import os
import queue
import sys
import threading
import time
import traceback
import uuid

_protocol_output = os.fdopen(os.dup(1), "w", encoding="utf-8")
os.dup2(2, 1)
_lock = threading.RLock()
_pending_run_requests = {}  # `run.*` requests that have no response yet, by ID: (method, queue).
_active_run_count = 0


class RunFailedError(Exception):
    """The failure of a job's body, which onceward asks for under the feature "run-failure"."""


def serve(name, adapter, set_clock, features=()):
    """Handle requests with the methods of `adapter`, serially on this thread, until stdin closes.

    Each request first calls `set_clock(now)`, in Unix milliseconds, and gets its response when the
    adapter's method returns. `name` appears in reports, and `features` lists optional features.
    With "cron", `time` may be a cron expression. With "several-jobs", `pause` and `resume` get the
    name of an added job as an argument, and none for the first job.
    """
    requests = queue.SimpleQueue()
    threading.Thread(target=_read_messages, args=(requests,), daemon=True).start()
    while True:
        request = requests.get()
        if request["method"] == "hello":
            result = {"name": name, "profiles": ["scheduler"], "features": [*features]}
            response = {"result": result}
        else:
            response = _handle_request(adapter, set_clock, request["method"], request.get("params"))
        _send_message(id=request["id"], **response)


def run(run_id=None, scheduled_for=None, job=None):
    """Act as the job's body, on any thread, blocking for as long as onceward holds the run.

    Pass the scheduler's own ID for the run as `run_id`, and the run's due instant in Unix
    milliseconds as `scheduled_for`, if the scheduler has them. Pass the name of an added job as
    `job`.
    """
    global _active_run_count
    run_id = uuid.uuid4().hex if run_id is None else str(run_id)
    with _lock:
        _active_run_count += 1
    try:
        _send_run_request("run.start", {"run": run_id, "scheduledFor": scheduled_for, "job": job})
        if _send_run_request("run.end", {"run": run_id, "job": job}) == {"failed": True}:
            raise RunFailedError(f"onceward failed the run {run_id}")
    finally:
        with _lock:
            _active_run_count -= 1


def held():
    """Return the number of runs that wait for the response to `run.start`."""
    with _lock:
        return sum(method == "run.start" for method, _ in _pending_run_requests.values())


def settle(unfinished=lambda: 0):
    """Wait until every run has ended, except those that are held.

    This module cannot see a run before its body is entered or after the body returns. `unfinished`
    must therefore count the runs that the scheduler has dispatched and not yet recorded as ended,
    including held runs.
    """
    while True:
        with _lock:  # No run is held or released while the runs are counted.
            if max(_active_run_count, unfinished()) <= held():
                return
        time.sleep(0.002)


def _handle_request(adapter, set_clock, method, params):
    handler = method.startswith("scheduler.") and getattr(adapter, method.split(".")[1], None)
    if not handler:
        return {"error": {"code": -32601, "message": f"no method {method}"}}
    keys = [key for key in ("folder", "job", "time", "cron", "zone", "first") if key in params]
    try:
        set_clock(params["now"])
        handler(*(params[key] for key in keys))
    except Exception as error:
        traceback.print_exc()
        return {"error": {"code": -32603, "message": repr(error)}}
    return {"result": None}


def _send_run_request(method, params):
    request_id, results = uuid.uuid4().hex, queue.SimpleQueue()
    with _lock:  # Atomic, so that a run counts as held only after its request has been sent.
        _pending_run_requests[request_id] = method, results
        _send_message(id=request_id, method=method, params=params)
    return results.get()


def _send_message(**message):
    with _lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=_protocol_output, flush=True)


def _read_messages(requests):
    for line in sys.stdin:
        message = json.loads(line)
        if "method" in message:
            requests.put(message)
        else:
            with _lock:
                _, results = _pending_run_requests.pop(message["id"])
                results.put(message.get("result"))
    os._exit(0)  # The scheduler's own threads would keep the process alive.
