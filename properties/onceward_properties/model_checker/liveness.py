"""Checking P ~> Q under weak fairness, by cycle detection.

A counterexample reaches a state that satisfies P, and from there avoids Q forever. The state space
is finite, so it ends in one strongly connected component of the states that do not satisfy Q. A
behaviour can stay in a component fairly if each fair action is either taken inside the component
or disabled somewhere in it. Stuttering is always allowed, so a single state in which no fair action
is enabled is such a component too.

States are identified by their indexes, which are in breadth-first order.
"""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

type Graph = dict[int, list[int]]
type FairAction = Callable[[int], list[int]]  # Returns no stuttering step.


class Lasso(NamedTuple):
    """A path, and a cycle from its last state back to that state. An empty cycle is stuttering."""

    stem: list[int]
    cycle: list[int]


def find_fair_lasso(
    edges: Sequence[list[int]],
    truth_values: Sequence[tuple[bool, bool]],
    fair_actions: Sequence[FairAction],
    may_stutter: set[int],
) -> Lasso | None:
    """Return a fair behaviour that starts in a state with P and never reaches Q, if there is one.

    `edges` has the successors of each state, and `truth_values` has its (P, Q). `may_stutter` is
    the set of states in which none of `fair_actions` is enabled.
    """
    without_q = {state for state, (_, has_q) in enumerate(truth_values) if not has_q}
    sources = [state for state, (has_p, has_q) in enumerate(truth_values) if has_p and not has_q]
    graph = _get_reachable_subgraph(sources, edges, without_q)

    fair_component_by_state: dict[int, set[int]] = {}
    for component in _find_strongly_connected_components(graph):
        if not component.isdisjoint(may_stutter) or _has_fair_cycle(component, fair_actions):
            fair_component_by_state.update(dict.fromkeys(component, component))
    if not fair_component_by_state:
        return None

    predecessors: Graph = {state: [] for state in graph}
    for state, successors in graph.items():
        for successor in successors:
            predecessors[successor].append(state)
    ancestors = _get_reachable_subgraph(fair_component_by_state, predecessors, predecessors)
    start = next(state for state in sources if state in ancestors)
    stem = _find_shortest_path(graph, start, fair_component_by_state.__contains__)
    component = fair_component_by_state[stem[-1]]
    return Lasso(stem, _build_fair_cycle(graph, stem[-1], component, fair_actions))


def _has_fair_cycle(component: set[int], fair_actions: Sequence[FairAction]) -> bool:
    return len(component) > 1 and all(
        any(_find_fairness_evidence(action, component, state) for state in component)
        for action in fair_actions
    )


def _find_fairness_evidence(action: FairAction, component: set[int], state: int) -> list[int]:
    """Return the path from `state` that makes a cycle in `component` fair to `action`.

    It is `[state]` if the action is disabled, a step of the action if one stays in the component,
    and empty otherwise.
    """
    if not (successors := action(state)):
        return [state]
    return next(([state, successor] for successor in successors if successor in component), [])


def _build_fair_cycle(
    graph: Graph, start: int, component: set[int], fair_actions: Sequence[FairAction]
) -> list[int]:
    """Return the states after `start` of a cycle in `component` that is fair to every action."""
    subgraph = _get_reachable_subgraph([start], graph, component)
    walk = [start]
    for action in fair_actions:
        steps = zip(walk, [*walk[1:], None], strict=True)
        if any(not action(state) or successor in action(state) for state, successor in steps):
            continue  # The walk so far is already fair to this action.
        find_evidence = partial(_find_fairness_evidence, action, component)
        walk += _find_shortest_path(subgraph, walk[-1], find_evidence)[1:]
        walk += find_evidence(walk[-1])[1:]
    return walk[1:] + _find_shortest_path(subgraph, walk[-1], lambda state: state == start)[1:]


def _get_reachable_subgraph(
    sources: Iterable[int],
    edges: Sequence[list[int]] | Mapping[int, list[int]],
    allowed: Container[int],
) -> Graph:
    graph: Graph = {}
    stack = list(sources)
    while stack:
        if (state := stack.pop()) not in graph:
            graph[state] = [successor for successor in edges[state] if successor in allowed]
            stack += graph[state]
    return graph


def _find_shortest_path(graph: Graph, start: int, is_goal: Callable[[int], object]) -> list[int]:
    parents = {start: start}
    queue = deque([start])
    while not is_goal(state := queue.popleft()):
        for successor in graph[state]:
            if successor not in parents:
                parents[successor] = state
                queue.append(successor)
    path = [state]
    while path[-1] != start:
        path.append(parents[path[-1]])
    return path[::-1]


def _find_strongly_connected_components(graph: Graph) -> Iterator[set[int]]:
    """Run Tarjan's algorithm with an explicit stack, because paths exceed the recursion limit."""
    low_link: dict[int, int] = {}
    assigned_low_link = len(graph)  # Above every visit number, so it never lowers another.
    unassigned: list[int] = []  # Visited, and not yet in a component.
    for root in graph:
        if root in low_link:
            continue
        call_stack = [(root, iter(graph[root]), len(low_link), 0)]
        while call_stack:
            state, successors, visit_number, unassigned_index = call_stack[-1]
            if state not in low_link:
                low_link[state] = visit_number
                unassigned.append(state)
            for successor in successors:
                if successor not in low_link:
                    frame = successor, iter(graph[successor]), len(low_link), len(unassigned)
                    call_stack.append(frame)
                    break
                low_link[state] = min(low_link[state], low_link[successor])
            else:
                call_stack.pop()
                if low_link[state] == visit_number:
                    component = set(unassigned[unassigned_index:])
                    del unassigned[unassigned_index:]
                    low_link.update(dict.fromkeys(component, assigned_low_link))
                    yield component
                else:
                    caller = call_stack[-1][0]
                    low_link[caller] = min(low_link[caller], low_link[state])
