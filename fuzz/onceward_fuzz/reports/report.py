"""The outcome of a check. The status of each rule and the verdict are derived from plain data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

from msgspec import structs

from onceward_fuzz.campaign.stats import CampaignStats, get_signature
from onceward_fuzz.formats.known_failures import KnownFailure
from onceward_fuzz.formats.replay_file import save_replay_file
from onceward_fuzz.profiles.base import Scenario, get_profile_name
from onceward_fuzz.reports.redaction import redact_arguments, redact_text
from onceward_properties.oracle.results import Violation
from onceward_properties.oracle.trace import Trace
from onceward_spec.protocol.wire import HelloResult
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.rules import RULES, Rule
from onceward_spec.scheduler.wire import CRON_ONLY_FEATURE

_DAILY_RULE_IDS = (RecurringRule.ONCE_PER_DAY, RecurringRule.CIVIL_TIME)
Verdict = Literal["pass", "fail", "inconclusive"]
# In order of severity. A rule to which several apply shows the first.
RuleStatus = Literal[
    "violated",
    "fixed",  # Listed as a known failure, which no longer occurs.
    "differs",  # Implementation-defined, and the target differs from the reference.
    "unconfirmed",  # Violated once, but not when the scenario was replayed.
    "known",
    "holds",
    "unreached",
    "not-checked",  # It needs a profile or a feature that the target did not declare.
]


def get_profile_rules(profiles: Sequence[str]) -> list[Rule]:
    """Return the rules that any of `profiles` checks."""
    return [rule for rule in RULES.values() if not set(rule.profiles).isdisjoint(profiles)]


@dataclass(slots=True)
class Failure:
    """A `violation`, with the shrunk `scenario` that shows it and its `trace`."""

    violation: Violation
    scenario: Scenario
    trace: Trace
    is_confirmed: bool  # Whether it occurred again in a new process.
    file: Path | None = None  # Its replay file, once that is saved.

    def __post_init__(self) -> None:
        self.trace = self.trace._replace(steps=self.trace.steps[: self.violation.trace_step_count])

    @property
    def profile(self) -> str:
        """The name of the profile that runs the scenario."""
        return get_profile_name(self.scenario)

    def is_expected_by(self, entry: KnownFailure) -> bool:
        """Return whether this is the failure that `entry` describes."""
        return (
            entry.rule == self.violation.rule
            and entry.applies_to(self.profile)
            and entry.matches_signature(get_signature(self.violation))
        )


def remove_duplicate_failures(failures: Iterable[Failure]) -> list[Failure]:
    """Return the best of `failures` for each profile, rule and signature."""
    best_failures: dict[tuple[str, str, str], Failure] = {}
    for failure in failures:
        key = failure.profile, failure.violation.rule, get_signature(failure.violation)
        best_failures[key] = min(best_failures.get(key, failure), failure, key=_get_rank)
    return list(best_failures.values())


def _get_rank(failure: Failure) -> tuple[bool, int]:
    """Return a sort key that puts confirmed failures first, and then short ones."""
    return not failure.is_confirmed, len(failure.trace.steps)


@dataclass(slots=True)
class CheckReport:
    """Everything that a check, a replay or a merge found about the target that said `hello`."""

    hello: HelloResult
    profiles: Sequence[str]
    seed: int | None  # None for a replay, which need not reach every rule.
    enforce_all_rules: bool  # Implementation-defined rules are binding too.
    stats: CampaignStats = field(default_factory=CampaignStats)
    failures: list[Failure] = field(default_factory=list)
    seconds: float = 0
    # The arguments that select the target for `onceward replay`. None for a Python object.
    arguments: Sequence[str] | None = ()
    known: Sequence[KnownFailure] = ()
    replayed_count: int = 0  # Saved and known scenarios that ran first. They are not in `stats`.
    is_interrupted: bool = False
    # For merging shards:
    extent: str = ""  # The requested number of scenarios and seconds.
    shards: Sequence[int] = (1,)
    shard_count: int = 1
    is_merged: bool = False
    # For a replay:
    trace: Trace | None = None
    replayed_rule: str = ""
    skipped_step_count: int = 0

    @property
    def missing_shards(self) -> list[int]:
        """The numbers of the shards that this report does not include."""
        return sorted(set(range(1, self.shard_count + 1)).difference(self.shards))

    @property
    def is_incomplete(self) -> bool:
        """Whether requested work is missing. A single shard is complete until it is merged."""
        return self.is_interrupted or (self.is_merged and len(self.shards) < self.shard_count)

    @property
    def uncheckable_replayed_rule(self) -> Rule | None:
        """The rule of the replayed file, if it needs a feature that the target lacks."""
        rule = RULES.get(self.replayed_rule)
        return rule if rule and rule in self.get_rules() and not self._can_check(rule) else None

    @property
    def verdict(self) -> Verdict:
        """The overall result. A pass needs every checkable required rule to be reached."""
        binding = {self.get_rule_status(rule) for rule in RULES.values() if self.is_binding(rule)}
        if binding & {"violated", "fixed"}:
            return "fail"
        required = {self.get_rule_status(rule) for rule in RULES.values() if rule.is_required}
        lacks_evidence = "holds" not in required if self.seed is None else "unreached" in required
        if lacks_evidence or self.is_incomplete or self.uncheckable_replayed_rule:
            return "inconclusive"
        return "inconclusive" if "unconfirmed" in binding else "pass"

    def is_binding(self, rule: Rule) -> bool:
        """Return whether a violation of `rule` fails this check."""
        return rule.is_required or self.enforce_all_rules

    def get_rule_status(self, rule: Rule) -> RuleStatus:
        """Return the most severe status that applies to `rule`."""
        statuses = {self.get_failure_status(failure) for failure in self.get_failures(rule)}
        if any(entry.rule == rule.id and self._is_fixed(entry) for entry in self.known):
            statuses.add("fixed")
        if statuses:
            return min(statuses, key=get_args(RuleStatus).index)
        if not self._can_check(rule):
            return "not-checked"
        return "holds" if self.stats.reached[rule.id] else "unreached"

    def get_failure_status(self, failure: Failure) -> RuleStatus:
        """Return the status that `failure` gives its rule."""
        is_binding = self.is_binding(RULES[failure.violation.rule])
        if is_binding and any(map(failure.is_expected_by, self.known)):
            return "known"
        if not failure.is_confirmed:
            return "unconfirmed"
        return "violated" if is_binding else "differs"

    def get_failures(self, rule: Rule) -> list[Failure]:
        """Return the failures of `rule`."""
        return [failure for failure in self.failures if failure.violation.rule == rule.id]

    def get_distinct_failures(self) -> list[Failure]:
        """Return the failure with the shortest trace for each profile, rule, variant and status."""
        shortest: dict[tuple[str, ...], Failure] = {}
        for failure in self.failures:
            rule_id, variant = failure.violation.rule, failure.violation.variant
            key = failure.profile, rule_id, variant, self.get_failure_status(failure)
            if key not in shortest or len(failure.trace.steps) < len(shortest[key].trace.steps):
                shortest[key] = failure
        return list(shortest.values())

    def get_rules(self) -> list[Rule]:
        """Return the rules of the profiles that were run."""
        return get_profile_rules(self.profiles)

    def get_rules_with_status(self, status: RuleStatus) -> list[Rule]:
        """Return the rules, of any profile, that have `status`."""
        return [rule for rule in RULES.values() if self.get_rule_status(rule) == status]

    def get_missing_feature(self, rule: Rule) -> str | None:
        """Return the feature that the target must declare for `rule` to be checked."""
        profile = next(each for each in self.profiles if each in rule.profiles)
        return rule.get_required_feature(profile)

    def redact(self) -> CheckReport:
        """Return a copy that is safe to upload, without the arguments of the adapter's command."""
        if not self.arguments or "--" not in self.arguments:
            return self
        hello = structs.replace(self.hello, name=redact_text(self.hello.name, self.arguments))
        return replace(self, hello=hello, arguments=redact_arguments(self.arguments))

    def save_replay_files(self, directory: Path) -> None:
        """Write a replay file to `directory` for each failure."""
        for failure in self.failures:
            failure.file = save_replay_file(directory, failure.scenario, failure.violation)

    def accept_failures(self, existing_entries: Sequence[KnownFailure]) -> list[KnownFailure]:
        """Mark every confirmed violation as known, and return the updated `existing_entries`.

        An entry that this check found fixed is dropped. Other entries keep their notes.
        """
        checked_entries = [entry.strip_signature() for entry in self.known]
        entries = [entry for entry in existing_entries if entry not in checked_entries]
        entries += [entry for entry in self.known if not self._is_fixed(entry)]
        # Longest first, so that an entry ends up with the shortest of its scenarios.
        for failure in sorted(self.failures, key=lambda each: -len(each.scenario.steps)):
            violation = failure.violation
            if failure.is_confirmed and self.is_binding(RULES[violation.rule]):
                matches = [
                    entry
                    for entry in entries
                    if failure.is_expected_by(entry)
                    or (entry.rule, entry.scenario) == (violation.rule, failure.scenario)
                ]
                entries = [entry for entry in entries if entry not in matches]
                entry = matches[0] if matches else KnownFailure(violation.rule, violation.message)
                signature = get_signature(violation)
                entries.append(
                    structs.replace(entry, scenario=failure.scenario, signature=signature)
                )
        self.known = [entry for entry in entries if self._has_occurred(entry)]
        return sorted(entries, key=lambda entry: entry.rule)

    def _can_check(self, rule: Rule) -> bool:
        if rule.id in _DAILY_RULE_IDS and CRON_ONLY_FEATURE in (self.hello.features or ()):
            return False
        features = [rule.get_required_feature(p) for p in self.profiles if p in rule.profiles]
        return any(each is None or each in (self.hello.features or ()) for each in features)

    def _has_occurred(self, entry: KnownFailure) -> bool:
        return any(failure.is_expected_by(entry) for failure in self.failures)

    def _is_fixed(self, entry: KnownFailure) -> bool:
        rule = RULES[entry.rule]
        if self.is_interrupted or len(self.shards) < self.shard_count or not self.is_binding(rule):
            return False
        was_tried = self.stats.reached[rule.id] > 0 and any(map(entry.applies_to, self.profiles))
        return was_tried and not (entry.flaky or entry.signature or self._has_occurred(entry))
