"""The feature `instances` runs many scenarios in one process, and never changes a verdict."""

import json
import subprocess
import sys
from functools import partial
from unittest.mock import Mock, patch

import pytest
from jsonschema import Draft202012Validator

from onceward_fuzz.campaign.check import run_check
from onceward_fuzz.campaign.fallback import ProfileOutcome, check_with_fallback
from onceward_fuzz.campaign.runner import CampaignConfig, run_campaign
from onceward_fuzz.campaign.stats import CampaignStats
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.channel import Channel
from onceward_fuzz.targets.stdio import open_stdio_target
from onceward_properties.simulator.errors import AdapterError
from support import ROOT, needs_node
from variants.sets import Edit, Variant, build_variant

REFERENCE = (sys.executable, "-m", "onceward_fuzz", "adapter")
# Each keeps one object at module level and renews it at `boot`, as the protocol asks.
SHARED_STATE_EDITS = {
    "ports": (
        Edit("ports.mjs", "export function createPorts(call) {", "let call;\n"
             "export function createPorts(newCall) {\n  call = newCall;"),
    ),
    "limits": (
        Edit("scheduler.mjs", "export function createScheduler({ call, limits, hints }) {",
             "const limits = {};\nexport function createScheduler({ call, hints, ...params }) {\n"
             "  Object.assign(limits, params.limits);"),
    ),
}  # fmt: skip


def run_counting_requests(command, profile, **options):
    """Return the stats of a short campaign on `command`, and its number of requests."""
    config = CampaignConfig(1, scenario_count=30, **options)
    encode = Channel._encode_request
    with patch.object(Channel, "_encode_request", autospec=True, side_effect=encode) as spy:
        stats = run_campaign(PROFILES[profile], partial(open_stdio_target, command), config)
    return stats, spy.call_count


def check_edited_example(edits):
    """Return the report of a short check of the Node example with `edits`."""
    with build_variant(Variant("edited", "node", "pass", "", edits)) as command:
        config = CampaignConfig(1, scenario_count=40)
        return run_check(partial(open_stdio_target, command), config, "recurring")


@needs_node
@pytest.mark.parametrize(
    ("command", "profile"),
    [
        (("node", str(ROOT / "examples/node/bugs.mjs"), "forgets-shells"), "recurring"),
        (("node", str(ROOT / "examples/continuation-node/adapter.mjs")), "continuation"),
        (REFERENCE, "continuation"),  # It has `transactions`, and so a second process.
    ],
)
def test_instances_give_the_same_results_in_fewer_requests(command, profile):
    shared_stats, shared_count = run_counting_requests(command, profile)
    single_stats, single_count = run_counting_requests(command, profile, allows_instances=False)
    assert shared_stats == single_stats
    assert shared_count < 0.5 * single_count


@needs_node
@pytest.mark.slow
def test_results_do_not_depend_on_the_worker_count():
    open_target = partial(open_stdio_target, ("node", str(ROOT / "examples/node/adapter.mjs")))
    one, three = (
        run_campaign(PROFILES["recurring"], open_target, CampaignConfig(2, worker_count, 65))
        for worker_count in (1, 3)
    )
    assert one.scenario_count == 65
    assert one == three


@needs_node
@pytest.mark.parametrize("name", ["ports", pytest.param("limits", marks=pytest.mark.slow)])
def test_state_at_module_level_costs_time_and_not_the_verdict(name):
    report = check_edited_example(SHARED_STATE_EDITS[name])
    [note] = report.stats.notes
    assert note.startswith("checked again without the feature `instances`, with which ")
    assert report.stats.scenario_count == 40
    assert {report.get_failure_status(failure) for failure in report.failures} == {"differs"}


def test_a_confirmed_failure_survives_the_second_attempt():
    confirmed, unconfirmed = (Mock(is_confirmed=value) for value in (True, False))

    def check(config):
        failures = [unconfirmed, confirmed] if config.allows_instances else []
        return ProfileOutcome(CampaignStats(), failures)

    assert check_with_fallback(check, CampaignConfig(1)).failures == [confirmed]


@needs_node
def test_an_adapter_error_quotes_the_one_input_that_caused_it():
    edit = Edit("scheduler.mjs", "const record = findRecord(doc, command);", "const record = x.y;")
    with pytest.raises(AdapterError, match=r'(?s)sent: .{0,40}"method":"result".*x is not defined'):
        check_edited_example((edit,))


@needs_node
def test_a_step_result_with_too_few_outputs_is_an_error():
    edit = Edit("lockstep.mjs", "${await runInputs(params.inputs)}", "")
    with (
        build_variant(Variant("edited", "node", "pass", "", (edit,))) as command,
        pytest.raises(AdapterError, match="has 0 outputs for 1 inputs"),
    ):
        run_counting_requests(command, "recurring")


@pytest.mark.parametrize(
    ("profile", "schema_name"), [("recurring", "protocol"), ("continuation", "continuation")]
)
def test_step_traffic_fits_the_schema(profile, schema_name):
    schema = json.loads((ROOT / f"spec/{schema_name}.schema.json").read_bytes())
    lines, receive = [], Channel.receive_result

    def record_lines(channel, request_id, method, decoder):
        result = receive(channel, request_id, method, decoder)
        if method == "step" and len(lines) < 20:
            lines.append((json.loads(channel._last_sent), json.loads(channel._last_received)))
        return result

    with patch.object(Channel, "receive_result", record_lines):
        config = CampaignConfig(1, scenario_count=1)
        run_campaign(PROFILES[profile], partial(open_stdio_target, REFERENCE), config)
    assert lines
    result_schema = {**schema["methods"]["step"]["result"], "$defs": schema["$defs"]}
    for request, response in lines:
        Draft202012Validator(schema).validate(request)
        Draft202012Validator(result_schema).validate(response["result"])


def test_the_reference_adapter_refuses_an_unknown_input_in_a_step():
    inputs = [{"instance": 3, "method": "clock.next", "params": {}}]
    request = {"jsonrpc": "2.0", "id": 1, "method": "step", "params": {"inputs": inputs}}
    response = subprocess.check_output(REFERENCE, input=json.dumps(request), text=True)
    assert (
        json.loads(response)["error"]["message"] == "`clock.next` is not an input of this profile"
    )


@needs_node
def test_the_shim_gives_each_instance_its_own_date(tmp_path):
    adapter = tmp_path / "adapter.mjs"
    adapter.write_text(
        f"import {{ serve }} from {json.dumps(str(ROOT / 'examples/node/lockstep.mjs'))};\n"
        "const command = () => [Date.now(), new Date().getTime()];\n"
        "serve({ hello: {}, methods: { nothing() {} }, boot: () => ({ command }) });"
    )
    inputs = [
        {"instance": instance, "method": method, "params": {"now": now, "id": 1}}
        for method in ("boot", "command")
        for instance, now in enumerate((1000, 2000))
    ]
    requests = [
        {"id": 1, "method": "step", "params": {"inputs": inputs}},
        {"id": 2, "method": "nothing"},
    ]
    lines = "".join(f"{json.dumps(request)}\n" for request in requests)
    output = subprocess.check_output(["node", adapter], input=lines, text=True)
    step, nothing = (json.loads(line)["result"] for line in output.splitlines())
    assert [each["done"][0]["reply"] for each in step["outputs"][2:]] == [[1000] * 2, [2000] * 2]
    assert nothing is None
