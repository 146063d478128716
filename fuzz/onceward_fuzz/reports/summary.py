"""The sentences about a report that its text, JUnit and HTML forms share."""

import shlex

from onceward_cli.escaping import escape_unprintable
from onceward_fuzz.reports.report import CheckReport, Failure, RuleStatus
from onceward_spec.rules import RULES, Rule
from onceward_spec.zones import IANA_VERSION

FIXED_EXPLANATION = "is listed with a known failure that no longer occurs: remove it from the list"
STATUS_LABELS: dict[RuleStatus, str] = {
    "holds": "ok",
    "violated": "FAIL",
    "fixed": "FIXED",
    "known": "known",
    "differs": "differs",
    "unconfirmed": "flaky",
    "unreached": "unreached",
    "not-checked": "skipped",
}
_MAX_LISTED_SHARDS = _MAX_LISTED_NOTES = 10


def format_headline(report: CheckReport) -> str:
    """Return the reason for the verdict of `report`, in one line."""
    notes = sorted(report.stats.notes)[:_MAX_LISTED_NOTES]
    return "; ".join((_format_reason(report), *map(escape_unprintable, notes)))


def format_requirement(report: CheckReport, rule: Rule) -> str:
    """Name what the target of `report` lacks, so that `rule` was not checked."""
    feature = report.get_missing_feature(rule)
    return f"the feature `{feature}`" if feature else "a daily schedule"


def _format_reason(report: CheckReport) -> str:
    gaps = ["interrupted"] if report.is_interrupted else []
    if report.is_merged and (missing := report.missing_shards):
        listed = ", ".join(map(str, missing[:_MAX_LISTED_SHARDS]))
        gaps.append(f"no report of shard {listed}{', ...' * (len(missing) > _MAX_LISTED_SHARDS)}")
    if report.verdict == "pass":
        return _format_pass(report)
    if report.verdict == "fail":
        violated, fixed = _join_ids(report, "violated"), _join_ids(report, "fixed")
        reasons = [violated and f"violated {violated}", fixed and f"no longer violates {fixed}"]
        return "; ".join(filter(None, reasons + gaps))
    if gaps:
        return "; ".join((*gaps, "no new violation so far"))
    return _format_missing_evidence(report)


def format_run_settings(report: CheckReport) -> str:
    """Return the profiles, seed, shard and tzdata version of `report`."""
    parts = [*report.profiles, "replay" if report.seed is None else f"seed {report.seed}"]
    if report.is_merged:
        parts.append(f"{len(report.shards)} of {format_count(report.shard_count, 'shard')}")
    elif report.shard_count > 1:
        parts.append(f"shard {report.shards[0]}/{report.shard_count}")
    return ", ".join((*parts, f"tzdata {IANA_VERSION}"))


def format_totals(report: CheckReport) -> str:
    """Return how many scenarios, steps, port calls and seconds `report` covers."""
    stats = report.stats
    parts = [f"{report.replayed_count:,} saved replayed first"] if report.replayed_count else []
    parts += [
        format_count(stats.scenario_count, "scenario"),
        format_count(stats.step_count, "step"),
    ]
    if stats.crash_point_count:
        parts.append(format_count(stats.crash_point_count, "crash point"))
    if stats.call_count:
        parts.append(format_count(stats.call_count, "port call"))
    return ", ".join((*parts, f"{report.seconds:.1f} s"))


def format_claim(report: CheckReport, failure: Failure) -> str:
    """Return the one-sentence statement of the rule that `failure` departs from."""
    claim = RULES[failure.violation.rule].claim
    if {"clock", "scheduler"}.issuperset(report.profiles):
        claim = claim.replace("passage", "run")  # Other schedulers do not use the contract's term.
    is_difference = report.get_failure_status(failure) == "differs"
    return f"The reference's behaviour: {claim}" if is_difference else claim


def format_replay_command(report: CheckReport, file_name: str) -> str:
    """Return the command that runs the replay file `file_name` on the target of `report`."""
    arguments = ("--", "CMD") if report.arguments is None else report.arguments
    return escape_unprintable(shlex.join(("onceward", "replay", file_name, *arguments)))


def format_known_failure_hint(report: CheckReport) -> str:
    """Return a clause about known failures that may have kept rules from being reached, or ""."""
    rule_ids = _join_ids(report, "known")
    return rule_ids and f", or fix {rule_ids}: a known failure ends its scenario"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _format_pass(report: CheckReport) -> str:
    held_count = len(report.get_rules_with_status("holds"))
    clauses = ["no rule is violated" if report.seed is None else f"{held_count} rules hold"]
    if known_ids := _join_ids(report, "known"):
        clauses.append(f"it is known to violate {known_ids}")
    if differing_rules := report.get_rules_with_status("differs"):
        count = format_count(len(differing_rules), "implementation-defined rule")
        clauses.append(f"it differs on {count}")
    unchecked_rules = [
        rule
        for rule in report.get_rules()
        if rule.is_required and report.get_rule_status(rule) == "not-checked"
    ]
    if unchecked_rules and report.seed is not None:
        clauses.append(f"{format_count(len(unchecked_rules), 'required rule')} not checked")
    if report.skipped_step_count:
        clauses.append(f"{format_count(report.skipped_step_count, 'step')} did not apply")
    return "; ".join(clauses)


def _format_missing_evidence(report: CheckReport) -> str:
    if any(map(report.is_binding, report.get_rules_with_status("unconfirmed"))):
        return "a failure did not replay"
    if rule := report.uncheckable_replayed_rule:
        return f"the file is about {rule.id}, which needs {format_requirement(report, rule)}"
    if report.seed is None:
        return "no required rule could be checked on this scenario with this adapter"
    unreached = (rule for rule in report.get_rules_with_status("unreached") if rule.is_required)
    advice = "run more with --scenarios or --seconds"
    if report.missing_shards:
        advice = "merge the shards"
    rule_ids = ", ".join(rule.id for rule in unreached)
    return f"no scenario reached {rule_ids}; {advice}{format_known_failure_hint(report)}"


def _join_ids(report: CheckReport, status: RuleStatus) -> str:
    return ", ".join(rule.id for rule in report.get_rules_with_status(status))
