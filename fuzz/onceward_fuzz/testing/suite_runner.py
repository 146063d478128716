"""Running the one campaign behind the tests of a call of `rule_tests`."""

from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import pytest

from onceward_cli.escaping import escape_unprintable_lines
from onceward_fuzz.blackbox.options import BlackboxOptions
from onceward_fuzz.campaign.check import run_check, select_profiles
from onceward_fuzz.campaign.runner import CampaignConfig
from onceward_fuzz.campaign.workers import get_core_count
from onceward_fuzz.formats.json_file import InvalidFileError
from onceward_fuzz.formats.known_failures import load_known_failures
from onceward_fuzz.formats.replay_file import load_replay_directory
from onceward_fuzz.reports.json_report import decode_report, encode_report
from onceward_fuzz.reports.merge import merge_reports
from onceward_fuzz.reports.outcomes import get_rule_outcome
from onceward_fuzz.reports.redaction import redact_text
from onceward_fuzz.reports.report import CheckReport, get_profile_rules
from onceward_fuzz.reports.text import format_error
from onceward_fuzz.targets.base import TargetFactory
from onceward_fuzz.targets.command import build_command_factory, build_target_arguments
from onceward_fuzz.targets.objects import build_object_target_factory
from onceward_fuzz.targets.timeouts import DEFAULT_TIMEOUTS, Timeouts
from onceward_fuzz.testing import RuleSuite
from onceward_fuzz.testing.xdist_shards import CHANNEL_KEY, ShardResult, run_shared_campaign
from onceward_properties.scheduler.policy import parse_policy
from onceward_properties.simulator.errors import AdapterError
from onceward_spec.rules import RULES

REPLAY_DIRECTORY = Path(".onceward")
STARTUP_ERROR_TEST_ID = "adapter"  # The only test, if the adapter cannot list its profiles.


class SuiteRunner:
    """Runs the campaign of `suite` when its first test needs it. `name` is unique in the run."""

    def __init__(self, suite: RuleSuite, name: str, config: pytest.Config) -> None:
        self._suite, self._name = suite, name
        # For each combination of other fixtures' values: the report, or why there is none.
        self._reports: dict[str, CheckReport | str] = {}
        self._startup_error = ""
        # Paths are relative to where pytest was started, even if a fixture changes directory.
        self._working_directory = config.invocation_params.dir
        self._xdist_input = getattr(config, "workerinput", {})
        self._ignores_xfail = config.option.runxfail
        seed, count = config.option.onceward_seed, config.option.onceward_scenarios
        self._seed = suite.seed if seed is None else seed
        self._scenario_count = count = suite.scenario_count if count is None else count
        if count is not None and (type(count) is not int or count < 1):
            pytest.fail(f"scenarios is a whole number from 1, not {count!r}", pytrace=False)
        try:
            self._open_target, self._arguments = _select_target(suite)
        except ValueError as error:
            pytest.fail(str(error), pytrace=False)

    def get_test_ids(self) -> list[str]:
        """Return the IDs of the rules that the target's profiles check.

        If the target does not start, return one ID for a test that fails. An error during
        collection would stop every other test of the run.
        """
        try:
            with chdir(self._working_directory), self._open_target() as target:
                profiles = select_profiles(target, self._suite.profile)
        except AdapterError as error:
            self._startup_error = self._format_error(error)
            return [STARTUP_ERROR_TEST_ID]
        return [rule.id for rule in get_profile_rules(profiles)]

    def assert_rule(self, rule_id: str, fixture_values: str) -> None:
        """Pass, skip or fail by the status of `rule_id` in the campaign for `fixture_values`."""
        __tracebackhide__ = True
        if fixture_values not in self._reports:
            self._reports[fixture_values] = self._startup_error or self._run(fixture_values)
        if isinstance(report := self._reports[fixture_values], str):
            pytest.fail(escape_unprintable_lines(report), pytrace=False)
        kind, message, details = get_rule_outcome(report, RULES[rule_id])
        if kind == "skipped":
            pytest.skip(message)
        if kind == "expected" and not self._ignores_xfail:
            pytest.xfail(message)
        if kind != "passed":
            pytest.fail(f"{message}\n\n{details}".rstrip(), pytrace=False)

    def _run(self, fixture_values: str) -> CheckReport | str:
        """Run the campaign, and return its report or an error message."""
        with chdir(self._working_directory):
            if channel := self._xdist_input.get(CHANNEL_KEY):
                shard_count = self._xdist_input["workercount"]
                run_shard = partial(self._run_shard, shard_count=shard_count, worker_count=1)
                name = self._name + fixture_values
                results = run_shared_campaign(channel, name, shard_count, run_shard)
            else:
                # An object stays in this process, where a debugger or a coverage tool can see it.
                worker_count = get_core_count() if self._arguments and not self._xdist_input else 1
                results = [self._run_shard(1, 1, worker_count)]
            if errors := [str(result["error"]) for result in results if "error" in result]:
                return errors[0]
            shards = map(decode_report, results)
            try:
                report = merge_reports([(f"shard {each.shards[0]}", each) for each in shards])
            except InvalidFileError as error:
                return str(error)
            with suppress(OSError):  # The trace is still shown.
                report.save_replay_files(REPLAY_DIRECTORY)
        return report

    def _run_shard(self, shard: int, shard_count: int, worker_count: int) -> ShardResult:
        suite = self._suite
        config = CampaignConfig(
            self._seed, worker_count, self._scenario_count, shard=shard, shard_count=shard_count
        )
        try:
            known = load_known_failures(suite.known_failures) if suite.known_failures else []
            saved = list(load_replay_directory(REPLAY_DIRECTORY))
            report = run_check(self._open_target, config, suite.profile, saved=saved, known=known)
        except (InvalidFileError, AdapterError) as error:
            return {"error": self._format_error(error)}
        report.arguments = self._arguments or None
        return encode_report(report)

    def _format_error(self, error: Exception) -> str:
        return redact_text(format_error(error), self._arguments)


def _select_target(suite: RuleSuite) -> tuple[TargetFactory, tuple[str, ...]]:
    """Return how to open the target of `suite` and, for a command, its replay arguments."""
    if not isinstance(suite.target, tuple):
        if suite.blackbox or suite.policy:
            raise ValueError("`blackbox` and `policy` need a command as the target")
        return build_object_target_factory(suite.target), ()
    timeouts = Timeouts(
        suite.startup_timeout or DEFAULT_TIMEOUTS.startup_seconds,
        suite.reply_timeout or DEFAULT_TIMEOUTS.reply_seconds,
    )
    policy = parse_policy(suite.policy)
    blackbox = BlackboxOptions() if suite.blackbox is True else suite.blackbox or None
    return (
        build_command_factory(suite.target, timeouts, policy, blackbox),
        build_target_arguments(suite.target, policy, blackbox),
    )
