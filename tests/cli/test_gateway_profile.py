"""The `gateway` profile on the command line."""

from onceward_spec.rules import RULES
from support import ONCEWARD, run_cli, run_cli_json


def test_adapter_is_not_credited_with_the_gateway_rules():
    adapter = ("--", *ONCEWARD, "adapter")
    exit_code, report = run_cli_json("check", "--profile", "gateway", *adapter)
    assert exit_code == 2
    assert "only the reference" in report["error"]

    _, report = run_cli_json("check", "--profile", "recurring", "--scenarios", 1, *adapter)
    statuses = {
        rule["status"] for rule in report["rules"] if RULES[rule["id"]].component == "gateway"
    }
    assert statuses == {"not-checked"}


def test_saved_failure_replays_only_with_its_mutant():
    mutant = ("--mutant", "any-refusal-releases")
    options = ("--profile", "gateway", "--seed", 1, "--scenarios", 100, "--workers", 1)
    exit_code, report = run_cli_json("check", *options, *mutant)
    assert exit_code == 1
    replay_path = report["failures"][0]["file"]
    assert run_cli("replay", replay_path, *mutant).returncode == 1
    assert run_cli("replay", replay_path).returncode == 0
