"""The base class of all monitors, and the dispatcher that delivers events to them.

Theory of operation
-------------------
A monitor restates some rules over what the simulator can observe, and shares no logic with the
reference. It never sees a stored value. It has two inputs:

* Events, as they happen. A method whose name starts with `on_` receives every event of the class
  in its parameter's annotation.
* Trace segments. The environment is *quiescent* when no port call and no command is open. The
  simulation then takes a snapshot, and the events between two such snapshots form a segment.
  Inside a segment the order of effects may be unknown, so a monitor must allow every order.

A segment is immutable, and each monitor keeps its own state, so no monitor affects what another
one concludes. Only the first violation of a required rule is reported. Each component therefore
lists the monitors that see causes before those that see their effects.
"""

from collections.abc import Callable
from functools import cache
from inspect import get_annotations
from typing import Any, ClassVar

from onceward_properties.oracle.results import CheckResults


class Monitor[Segment]:
    """Checks some rules of one component, and records its conclusions in `results`."""

    # The monitor runs only if the implementation declares this feature.
    feature: ClassVar[str | None] = None

    def __init__(self, results: CheckResults) -> None:
        self.results = results

    def check_transition(self, segment: Segment) -> None:
        """Check the change of state that `segment` records."""


# For each event class: the index of a listener, and its method for that class.
type _HandlerTable = dict[type, list[tuple[int, Callable[[Any, Any], None]]]]


class EventDispatcher:
    """Delivers each event to the `on_*` methods of `listeners`, in the order of `listeners`."""

    def __init__(self, *listeners: object) -> None:
        self._listeners = listeners
        self._handlers = _build_handler_table(tuple(map(type, listeners)))

    def observe(self, event: object) -> None:
        """Call every `on_*` method whose parameter is annotated with the class of `event`."""
        for index, method in self._handlers.get(type(event), ()):
            method(self._listeners[index], event)


@cache
def _build_handler_table(listener_classes: tuple[type, ...]) -> _HandlerTable:
    table: _HandlerTable = {}
    for index, listener_class in enumerate(listener_classes):
        for name in dir(listener_class):
            if name.startswith("on_"):
                method = getattr(listener_class, name)
                event_class = next(iter(get_annotations(method).values()))
                table.setdefault(event_class, []).append((index, method))
    return table
