"""A symbolic string that supports comparison for equality, but has no characters.

The decisions treat most strings as opaque identifiers. CrossHair's own strings would need a path
for every possible length. This one is a single symbolic integer: each concrete string has a code,
and two strings are equal if their codes are.

The results of formatting, concatenation, slicing, `strip`, `isspace`, `len` and `in` are arbitrary.
That can make a true claim fail on some path, but cannot make a false claim pass. Any other
operation leaves the claim unproved.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

from crosshair import NoTracing, ResumedTracing, realize, smt
from crosshair.libimpl.builtinslib import AnySymbolicStr, SymbolicBool, SymbolicInt
from crosshair.statespace import context_statespace
from crosshair.util import CrosshairUnsupported, CrossHairValue

_code_by_text = {"": 0}


def _get_code(text: str) -> int:
    return _code_by_text.setdefault(text, len(_code_by_text))


def create_int() -> Any:
    """Return an arbitrary integer."""
    with NoTracing():
        return SymbolicInt(f"int{context_statespace().uniq()}")


def create_bool() -> Any:
    """Return an arbitrary boolean."""
    with NoTracing():
        return SymbolicBool(f"bool{context_statespace().uniq()}")


class SymbolicText(AnySymbolicStr, CrossHairValue):
    """An arbitrary string. Create it with tracing off."""

    def __init__(self, may_be_empty: bool = True) -> None:
        self.code, self.may_be_empty = create_int(), may_be_empty
        if not may_be_empty:
            context_statespace().add(smt.distinct(self.code.var, smt.int_val(_get_code(""))))

    def __eq__(self, other: object) -> Any:
        with NoTracing():
            if isinstance(other, SymbolicText):
                other_code = other.code
            elif isinstance(other, str):
                other_code = _get_code(other)
            else:
                return False
            if other is self:
                return True
            with ResumedTracing():
                return self.code == other_code

    def __ne__(self, other: object) -> Any:
        return not self.__eq__(other)

    def __bool__(self) -> bool:
        return not self.__eq__("").__bool__()

    def __add__(self, other: object) -> Any:
        with NoTracing():
            if type(other) is str:
                return SymbolicText(may_be_empty=False) if other else self
            return SymbolicText(self.may_be_empty and getattr(other, "may_be_empty", True))

    __radd__ = __add__

    def __format__(self, format_spec: str) -> str:
        with NoTracing():
            return _FormattedField()

    def _get_arbitrary_text(self, *_: object) -> Any:
        with NoTracing():
            return SymbolicText()

    def _get_arbitrary_bool(self, *_: object) -> Any:
        return create_bool()

    strip = __getitem__ = __repr__ = _get_arbitrary_text
    isspace = __contains__ = _get_arbitrary_bool

    def __len__(self) -> Any:
        return self._length

    @cached_property
    def _length(self) -> Any:
        return abs(create_int())

    def __ch_realize__(self) -> str:
        """Choose a concrete string, once the path is over and only a counterexample is needed."""
        if not context_statespace().is_detached:
            self._refuse()
        code = realize(self.code)
        known_texts = (text for text, known_code in _code_by_text.items() if known_code == code)
        return next(known_texts, f"text{code}")

    def _refuse(self, *_: object) -> NoReturn:
        raise CrosshairUnsupported("it depends on the characters of a string")

    __iter__ = _refuse

    def __hash__(self) -> int:
        self._refuse()


class _FormattedField(str):
    """A symbolic field of an f-string. Python needs a real `str`, until it joins the parts."""

    def __radd__(self, other: str) -> Any:
        return SymbolicText() + other

    __eq__ = __ne__ = __hash__ = __len__ = SymbolicText._refuse


class SymbolicLiteral(SymbolicText):
    """Any one of `options`. The path forks only as far as the code tells the options apart."""

    def __init__(self, options: Sequence[str]) -> None:
        super().__init__()
        self._options = options
        space = context_statespace()
        space.add(
            smt.or_(*(smt.eq(self.code.var, smt.int_val(_get_code(each))) for each in options))
        )

    def __ch_realize__(self) -> str:
        with ResumedTracing():
            return next(option for option in self._options if self == option)

    def __hash__(self) -> int:
        return hash(realize(self))

    def __format__(self, format_spec: str) -> str:
        return format(realize(self), format_spec)
