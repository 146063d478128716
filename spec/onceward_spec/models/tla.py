r"""The notation in which the models are written, and how it maps to TLA+.

    TLA+                      Here
    CONSTANT N                `N = constant(2, deep=3)`
    ASSUME A                  `A = assumption("name", "...")`, which is True unless switched off
    VARIABLES x, y            the fields of a `Record`
    Init                      `init`, which yields the initial states
    A == guard /\ x' = e      an `@action` method: `if guard: yield replace(state, x=e)`
    \E i \in S : A(i)         a `for` loop in the action, or `@action(..., over=S)`
    [f EXCEPT ![k] = v]       `f | {k: v}`, where `f` is a `frozendict`
    Next == A \/ B            `NEXT = (a, b)`
    WF_vars(A)                `@weakly_fair_action` in place of `@action`
    []P                       `@invariant`
    [][P]_vars                `@action_property`, a predicate of a state and its successor
    P ~> Q                    `@leads_to`, which returns the pair (P, Q)

The last paragraph of each docstring in a model is the TLA+ form of that definition. It omits the
UNCHANGED clause: a variable that an action does not prime keeps its value.

A `@witness` must hold in some reachable state, which shows that the other properties are not
vacuous. A state with no successor is a deadlock, unless `is_final` accepts it.

The string given to a decorator is the name that traces, ITF files and `explore --json` use. It is
part of the public interface, and the name of the method is not.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import Placeholder, partial
from inspect import getmembers_static
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict
from msgspec.structs import replace as replace

type Method = Callable[..., Any]


class Record(Struct, frozen=True, cache_hash=True, gc=False):
    """An immutable TLA+ record. A subclass repeats `frozen=True`. Copy one with `replace`."""


@dataclass(frozen=True)
class Constant:
    """The declaration of a constant. Each model instance shadows it with one of its two values."""

    default: object
    deep: object


@dataclass(frozen=True)
class Assumption:
    """The declaration of a Boolean constant that `explore --without NAME` sets to False."""

    name: str
    description: str


def constant[T](default: T, deep: T | None = None) -> T:
    """Declare a constant that is `default`, or `deep` (if given) under `explore --deep`."""
    return Constant(default, default if deep is None else deep)  # type: ignore[return-value]


def assumption(name: str, description: str) -> bool:
    """Declare a constant that is True unless `name` is among the assumptions switched off."""
    return Assumption(name, description)  # type: ignore[return-value]


class Role(Enum):
    """What a decorated method defines."""

    ACTION = auto()
    INVARIANT = auto()
    ACTION_PROPERTY = auto()
    LEADS_TO = auto()
    WITNESS = auto()


@dataclass(frozen=True)
class Declaration:
    """What a decorator records about a method."""

    role: Role
    name: str
    domain: Sequence[str] = ()
    fairness: bool | Assumption = False


def _declare[F: Method](declaration: Declaration) -> Callable[[F], F]:
    def decorate(method: F) -> F:
        vars(method)["declaration"] = declaration
        return method

    return decorate


def action[F: Method](name: str, over: Sequence[str] = ()) -> Callable[[F], F]:
    """Declare an action: a method that yields the successors of a state.

    With `over`, the method takes a second parameter, and there is one action for each value.
    """
    return _declare(Declaration(Role.ACTION, name, over))


def weakly_fair_action[F: Method](
    name: str, over: Sequence[str] = (), assuming: bool = True
) -> Callable[[F], F]:
    """Declare an action that is eventually taken if it stays enabled.

    Each value of `over` is fair separately. If `assuming` is an assumption of the model, the
    action is fair only while that assumption holds.
    """
    return _declare(Declaration(Role.ACTION, name, over, assuming))


def invariant[F: Method](name: str) -> Callable[[F], F]:
    """Declare a predicate that must hold in every reachable state."""
    return _declare(Declaration(Role.INVARIANT, name))


def action_property[F: Method](name: str) -> Callable[[F], F]:
    """Declare a predicate of two states that must hold for every step that changes the state."""
    return _declare(Declaration(Role.ACTION_PROPERTY, name))


def leads_to[F: Method](name: str) -> Callable[[F], F]:
    """Declare a method that returns (P, Q): in a fair behaviour, P is always followed by Q."""
    return _declare(Declaration(Role.LEADS_TO, name))


def witness[F: Method](name: str) -> Callable[[F], F]:
    """Declare a predicate that must hold in at least one reachable state."""
    return _declare(Declaration(Role.WITNESS, name))


class ModelAction(NamedTuple):
    """An action of one model instance, with its parameter bound."""

    name: str
    get_successors: Callable[[Any], Iterable[Any]]
    is_fair: bool


class ModelProperty(NamedTuple):
    """A property of one model instance. `claim` is the first paragraph of its docstring."""

    name: str
    claim: str
    evaluate: Method


class Model[S: Hashable]:
    """A state machine over states of type `S`, with the properties that it must satisfy."""

    name: ClassVar[str]
    NEXT: ClassVar[tuple[Method, ...]]
    # Descriptions of the behaviours that the model leaves out to keep its state space small.
    reductions: ClassVar[tuple[str, ...]] = ()
    # Whether the model exists only to test the model checker against known results.
    is_calibration: ClassVar[bool] = False
    # The public names of the variables whose fields are named differently.
    trace_names: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self, deep: bool = False, without: frozenset[str] = frozenset(), **constants: object
    ) -> None:
        """Give each constant a value: the one in `constants`, or else its default or `deep` one.

        The assumptions named in `without` are False.
        """
        if unknown := without - self.get_assumptions().keys():
            raise ValueError(f"without has {sorted(unknown)}, which {self.name} does not assume")
        self.without = without
        for attribute, member in getmembers_static(type(self)):
            if isinstance(member, Constant):
                declared = member.deep if deep else member.default
                setattr(self, attribute, constants.pop(attribute, declared))
            elif isinstance(member, Assumption):
                setattr(self, attribute, member.name not in without)
        if constants:
            raise ValueError(f"{self.name} declares no constant named {sorted(constants)}")

    def init(self) -> Iterable[S]:
        """Yield the initial states."""
        raise NotImplementedError

    def is_final(self, state: S) -> bool:
        """Return whether `state` may have no successor without being a deadlock."""
        return False

    def describe_bounds(self) -> str:
        """Return a sentence fragment that says how far the constants bound this instance."""
        raise NotImplementedError

    def describe_step(self, action_name: str, state: S, successor: S) -> str:
        """Return the label in a trace of the step from `state` to `successor`."""
        return action_name

    def get_variables(self, state: Any) -> Mapping[str, object]:
        """Return the variables of `state` under their public names."""
        return {self.trace_names.get(field, field): value for field, value in asdict(state).items()}

    @classmethod
    def get_assumptions(cls) -> dict[str, str]:
        """Return the description of each assumption by its name, in order of declaration."""
        members = vars(cls).values()
        return {each.name: each.description for each in members if isinstance(each, Assumption)}

    def get_actions(self) -> list[ModelAction]:
        """Return the disjuncts of `NEXT`, with one for each value of an action's parameter."""
        actions = []
        for function in self.NEXT:
            declaration: Declaration = vars(function)["declaration"]
            method, fairness = getattr(self, function.__name__), declaration.fairness
            is_fair = fairness if isinstance(fairness, bool) else fairness.name not in self.without
            if not declaration.domain:
                actions.append(ModelAction(declaration.name, method, is_fair))
            for value in declaration.domain:
                name = f"{declaration.name}({value})"
                actions.append(ModelAction(name, partial(method, Placeholder, value), is_fair))
        return actions

    def get_properties(self, *roles: Role) -> list[ModelProperty]:
        """Return the properties that have one of `roles`, in order of definition."""
        properties = []
        for owner in reversed(type(self).__mro__):
            for attribute, member in vars(owner).items():
                declaration = getattr(member, "declaration", None)
                if declaration is not None and declaration.role in roles:
                    claim = " ".join((member.__doc__ or "").partition("\n\n")[0].split())
                    properties.append(
                        ModelProperty(declaration.name, claim, getattr(self, attribute))
                    )
        return properties
