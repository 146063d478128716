"""The interface of a target, which is the implementation under test."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from onceward_properties.clock.driver import CronTarget
from onceward_properties.continuation import environment as continuation
from onceward_properties.recurring import environment as recurring
from onceward_properties.scheduler.deployment import SchedulerTarget
from onceward_spec.protocol.wire import HelloResult


class Target(
    CronTarget, recurring.Implementation, continuation.Implementation, SchedulerTarget, Protocol
):
    """What the profiles need from an implementation. `hello` says which of them it supports."""

    hello: HelloResult
    # Trades speed for fidelity: a crash kills the process, and every message is serialized.
    is_high_fidelity: bool


# Each worker process calls this to open a target of its own.
TargetFactory = Callable[[], AbstractContextManager[Target]]
