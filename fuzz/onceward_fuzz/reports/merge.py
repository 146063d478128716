"""Combining the reports of a campaign's shards into one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onceward_fuzz.campaign.stats import CampaignStats
from onceward_fuzz.formats.json_file import InvalidFileError
from onceward_fuzz.reports.report import CheckReport, remove_duplicate_failures

# What the shards of one campaign have in common, by the name that an error message uses.
_SHARED_PROPERTIES: dict[str, Callable[[CheckReport], object]] = {
    "target": lambda report: (report.hello.name, report.enforce_all_rules),
    "command": lambda report: report.arguments,
    "number of scenarios or seconds": lambda report: report.extent,
    "seed": lambda report: report.seed,
    "number of shards": lambda report: report.shard_count,
    "set of profiles": lambda report: list(report.profiles),
    "set of features": lambda report: report.hello.features,
    "list of known failures": lambda report: [each.strip_signature() for each in report.known],
}


def merge_reports(named_reports: Sequence[tuple[str, CheckReport]]) -> CheckReport:
    """Add up `named_reports`, each a file name and its report, and keep each failure once."""
    _validate_one_campaign(named_reports)
    reports = sorted((report for _, report in named_reports), key=lambda each: each.shards[0])
    merged = replace(reports[0], stats=CampaignStats(), seconds=0, replayed_count=0, is_merged=True)
    for report in reports:
        merged.stats.merge(report.stats)
        merged.seconds += report.seconds
        merged.replayed_count += report.replayed_count
        merged.is_interrupted |= report.is_interrupted
        # A flaky entry may have failed, and so have a signature, in only some of the shards.
        pairs = zip(merged.known, report.known, strict=True)
        merged.known = [kept if kept.signature else other for kept, other in pairs]
    merged.shards = sorted(shard for report in reports for shard in report.shards)
    merged.failures = remove_duplicate_failures(
        failure for report in reports for failure in report.failures
    )
    return merged


def _validate_one_campaign(named_reports: Sequence[tuple[str, CheckReport]]) -> None:
    first_name, first_report = named_reports[0]
    name_by_shard: dict[int, str] = {}
    for name, report in named_reports:
        for description, get_property in _SHARED_PROPERTIES.items():
            if get_property(report) != get_property(first_report):
                raise InvalidFileError(
                    f"{first_name} and {name} are not of one campaign: another {description}"
                )
        for shard in report.shards:
            if shard in name_by_shard:
                label = f"{shard}/{report.shard_count}"
                raise InvalidFileError(f"{name_by_shard[shard]} and {name} both hold shard {label}")
            name_by_shard[shard] = name
