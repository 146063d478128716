"""The profiles that `check` knows, in the order in which it runs them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from onceward_fuzz.profiles.base import Profile
lazy from onceward_fuzz.profiles.clock import ClockProfile
lazy from onceward_fuzz.profiles.continuation import ContinuationProfile
lazy from onceward_fuzz.profiles.gateway import GatewayProfile
lazy from onceward_fuzz.profiles.recurring import RecurringProfile
lazy from onceward_fuzz.profiles.scheduler import SchedulerProfile

# Each profile is imported on first use, because importing them all takes most of a short check.
_FACTORIES: dict[str, Callable[[], Profile]] = {
    "clock": cache(lambda: ClockProfile()),
    "scheduler": cache(lambda: SchedulerProfile()),
    "recurring": cache(lambda: RecurringProfile()),
    "gateway": cache(lambda: GatewayProfile()),
    "continuation": cache(lambda: ContinuationProfile()),
}


class _ProfileRegistry(Mapping[str, Profile]):
    def __getitem__(self, name: str) -> Profile:
        return _FACTORIES[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(_FACTORIES)

    def __len__(self) -> int:
        return len(_FACTORIES)


PROFILES: Mapping[str, Profile] = _ProfileRegistry()
