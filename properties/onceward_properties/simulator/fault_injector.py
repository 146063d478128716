"""Deciding which port call each fault of a step affects."""

from collections.abc import Container, Mapping
from typing import Any, get_args

from onceward_properties.simulator.actions import Fault


def get_operation_name(call: Any) -> str:
    """Return the wire name, such as `store.get`, of `call`, which is a port call or its class."""
    name: str = call.__struct_config__.tag
    return name


def get_operation_names(call_union: Any) -> frozenset[str]:
    """Return the wire name of every call class in `call_union`."""
    return frozenset(map(get_operation_name, get_args(call_union)))


class FaultInjector:
    """Holds the faults of the current step, and the current outage, which spans steps."""

    def __init__(self) -> None:
        self.outage = "nothing"
        self.is_armed = False  # Whether any call can be affected.
        self.injected_faults: list[Fault] = []  # In the current step.
        self.injected_kinds: set[str] = set()  # Since the simulation last cleared the set.
        # Each fault that is still to be injected, and how many more calls it lets through.
        self._waiting_faults: list[tuple[Fault, int]] = []

    def arm(self, faults: tuple[Fault, ...]) -> None:
        """Start a step with `faults`, and discard the unused faults of the previous step."""
        if faults or self.is_armed:
            self.injected_faults = []
            self._waiting_faults = [(fault, fault.skip) for fault in faults]
            self.is_armed = bool(faults) or self.outage != "nothing"

    def set_outage(self, outage: str) -> None:
        """Replace the current outage by `outage`. The value "nothing" ends it."""
        self.outage = outage
        self.is_armed = True

    def select_fault(
        self, operation: str, fault_targets: Mapping[str, Container[str]]
    ) -> str | None:
        """Count one call of `operation`, and return the kind of fault to inject into it, if any.

        `fault_targets` lists the operations to which a kind applies. A kind that is absent from it
        applies to every operation.
        """
        for index, (fault, remaining_skips) in enumerate(self._waiting_faults):
            applicable = fault_targets.get(fault.kind, (operation,))
            if operation.startswith(fault.op) and operation in applicable:
                if remaining_skips == 0:
                    del self._waiting_faults[index]
                    self.injected_faults.append(fault)
                    return fault.kind
                self._waiting_faults[index] = fault, remaining_skips - 1
        return None
