"""The Node example's lockstep shim implements the `jobs` feature."""

import json
import subprocess

import pytest

from support import ROOT, needs_node

pytestmark = needs_node

# Its Job sleeps twice and exits. A hint ends the current sleep early.
ADAPTER = f"""
import {{ serve }} from "{(ROOT / "examples/node/lockstep.mjs").as_uri()}";
let wakeController;
serve({{
  hello: {{}},
  boot: () => ({{
    hint: () => wakeController.abort(),
    async runJob({{ sleep }}) {{
      for (const delayMs of [1000, 2000]) {{
        wakeController = new AbortController();
        await sleep(delayMs, wakeController.signal);
      }}
    }},
  }}),
}});
"""
RUN_JOB = ("job.run", {"run": 7, "schedule": "alpha", "role": "daily"})
FIRST_SLEEP = {"timers": [{"id": 1, "afterMs": 1000, "run": 7}]}
SECOND_SLEEP = {"timers": [{"id": 2, "afterMs": 2000, "run": 7}]}


@pytest.mark.parametrize(
    ("inputs", "expected_answers"),
    [
        pytest.param(
            [("timer", {"id": 1}), ("timer", {"id": 2})],
            [SECOND_SLEEP, {"exited": [7]}],
            id="loop-ends",
        ),
        pytest.param([("job.stop", {"run": 7})], [{"cancelled": [1]}], id="job-is-stopped"),
        pytest.param(
            [("hint", {"session": "s"})], [{"cancelled": [1], **SECOND_SLEEP}], id="woken-early"
        ),
    ],
)
def test_job_reports_its_sleeps_and_its_exit(inputs, expected_answers):
    requests = [
        {"jsonrpc": "2.0", "id": index, "method": method, "params": {"now": 0, **params}}
        for index, (method, params) in enumerate([("boot", {}), RUN_JOB, *inputs])
    ]
    output = subprocess.check_output(
        ["node", "--input-type=module", "--eval", ADAPTER],
        input="".join(json.dumps(request) + "\n" for request in requests),
        text=True,
        timeout=60,
    )
    answers = [json.loads(line)["result"] for line in output.splitlines()]
    assert answers == [{}, FIRST_SLEEP, *expected_answers]
