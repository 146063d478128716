"""Checking a profile again, one scenario at a time, if the feature `instances` may have failed.

An adapter with that feature promises that its schedulers share no state. One variable at module
level breaks the promise, and shows as an adapter error or as a violation that does not reproduce.
Neither may become the verdict on a scheduler that is right when it runs alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from onceward_fuzz.campaign.runner import CampaignConfig
from onceward_fuzz.campaign.stats import CampaignStats
from onceward_fuzz.reports.report import Failure
from onceward_properties.simulator.errors import AdapterError


class ProfileOutcome(NamedTuple):
    """The `stats` of one profile's campaign, and its shrunk `failures`."""

    stats: CampaignStats
    failures: list[Failure]

    @property
    def is_reproducible(self) -> bool:
        """Whether every failure occurred again in a new process."""
        return all(failure.is_confirmed for failure in self.failures)


def check_with_fallback(
    check: Callable[[CampaignConfig], ProfileOutcome], config: CampaignConfig
) -> ProfileOutcome:
    """Return `check(config)`, or its outcome without instances if that one is not reliable.

    A failure that the first attempt confirmed did not depend on instances, so it is kept.
    """
    confirmed_failures = []
    try:
        outcome = check(config)
        if outcome.is_reproducible or config.is_stopped():
            return outcome
        confirmed_failures = [failure for failure in outcome.failures if failure.is_confirmed]
        symptom = "a violation did not reproduce"
    except AdapterError as error:  # If it recurs, it quotes one input and not a whole `step`.
        first_line = str(error).partition("\n")[0]
        symptom = f"the adapter failed ({first_line})"
    outcome = check(replace(config, allows_instances=False))
    if outcome.is_reproducible and not config.is_stopped():
        outcome.stats.notes.add(
            f"checked again without the feature `instances`, with which {symptom}"
        )
    outcome.failures.extend(confirmed_failures)
    return outcome
