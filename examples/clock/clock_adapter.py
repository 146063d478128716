"""The protocol side of the Python adapters in this directory."""

import json
import signal
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

# cronsim loops forever on some queries. As an error, that gets a replay file like any other fault.
QUERY_CPU_SECONDS = 0.5


def raise_timeout(*_):
    raise TimeoutError(f"no answer after {QUERY_CPU_SECONDS} s of CPU time")


def serve(name, get_next_due, features=()):
    """Answer the requests of the `clock` profile until stdin closes.

    `get_next_due(expression, after)` takes a cron expression and a datetime in the schedule's zone,
    and returns a datetime. A daily time is passed to it as a cron expression too.
    """

    def handle_next(zone, after, time=None, cron=None):
        expression = cron or f"{int(time[3:])} {int(time[:2])} * * *"
        due = get_next_due(expression, datetime.fromtimestamp(after / 1000, ZoneInfo(zone)))
        return {"at": round(due.timestamp() * 1000)}

    def handle_offset(zone, at):
        offset = datetime.fromtimestamp(at / 1000, ZoneInfo(zone)).utcoffset()
        return {"offset": round(offset.total_seconds() * 1000)}

    handlers = {
        "hello": lambda **_: {"name": name, "profiles": ["clock"], "features": [*features]},
        "clock.next": handle_next,
        "clock.offset": handle_offset,
    }
    signal.signal(signal.SIGVTALRM, raise_timeout)
    for line in sys.stdin:
        request = json.loads(line)
        response = {"error": {"code": -32601, "message": f"no method {request['method']}"}}
        if handler := handlers.get(request["method"]):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, QUERY_CPU_SECONDS)
                response = {"result": handler(**request["params"])}
            except Exception as error:
                response = {"error": {"code": -32603, "message": repr(error)}}
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
