"""Creating symbolic arguments from type annotations.

Integers and booleans are CrossHair's own symbolic values. Choosing a member of a union or of a
`Literal`, or the length of a collection, forks the path. A document has dozens of such choices, and
a decision reads few of them, so a dataclass is created lazily: each field is chosen when it is
first read. One path then covers every value of the fields that were never read.

Everything here runs with CrossHair's tracing off, unless a docstring says otherwise.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import NoneType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from crosshair import NoTracing, realize
from crosshair.simplestructs import LinearSet
from crosshair.statespace import context_statespace
from crosshair.util import CrosshairUnsupported, IgnoreAttempt
from msgspec import Struct

from onceward_properties.proofs.symbolic_text import (
    SymbolicLiteral,
    SymbolicText,
    create_bool,
    create_int,
)


class SymbolicFactory:
    """Creates symbolic values. `records` lists every dataclass instance that it has created."""

    def __init__(self, max_collection_length: int) -> None:
        self._max_collection_length = max_collection_length
        self.has_created_collection = False
        self.records: list[LazyRecord] = []

    def create(self, annotation: Any) -> Any:
        """Return a symbolic value of the type `annotation`."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if isinstance(annotation, TypeAliasType):
            return self.create(annotation.__value__)
        if origin is Annotated:
            return self.create(arguments[0])
        if origin is Literal:
            is_text = len(arguments) > 2 and all(isinstance(each, str) for each in arguments)
            return SymbolicLiteral(arguments) if is_text else _choose(arguments)
        if origin is Union:
            return self.create(_choose(arguments))
        if origin is tuple and ... not in arguments:
            return tuple(map(self.create, arguments))
        if origin in (tuple, Sequence, frozenset):
            self.has_created_collection = True
            length = _choose(range(self._max_collection_length + 1))
            items = tuple(self.create(arguments[0]) for _ in range(length))
            return LinearSet(items) if origin is frozenset else items
        if annotation in (None, NoneType):
            return None
        if annotation in (int, bool):
            return create_int() if annotation is int else create_bool()
        if annotation is str:
            return SymbolicText()
        if isinstance(annotation, type):
            return self._create_instance(annotation)
        raise CrosshairUnsupported(f"it takes a value of type {annotation}")

    def _create_instance(self, kind: type) -> Any:
        field_types = get_field_types(kind)
        if dataclasses.is_dataclass(kind):
            record = create_lazy_record(kind, lambda name: self.create(field_types[name]))
            self.records.append(record)
            return record
        if issubclass(kind, (Struct, tuple)):
            fields = {name: self.create(field_types[name]) for name in _get_field_names(kind)}
            try:
                return kind(**fields)
            except ValueError:
                raise IgnoreAttempt(f"{kind.__name__} refuses these fields") from None
            except TypeError:
                raise CrosshairUnsupported(f"{kind.__name__} parses one of its strings") from None
        raise CrosshairUnsupported(f"it takes a value of type {kind.__name__}")


@cache
def get_field_types(annotated: Any) -> dict[str, Any]:
    """Return the annotations of the fields of a class, or of the parameters of a function."""
    return {name: hint for name, hint in get_type_hints(annotated).items() if name != "return"}


def _get_field_names(struct_or_named_tuple: Any) -> tuple[str, ...]:
    is_struct = issubclass(struct_or_named_tuple, Struct)
    return tuple(getattr(struct_or_named_tuple, "__struct_fields__" if is_struct else "_fields"))


def _choose[T](options: Sequence[T]) -> T:
    """Fork the path once for each of `options`."""
    space = context_statespace()
    return next((option for option in options[:-1] if space.smt_fork()), options[-1])


class LazyRecord:
    """The base of the subclasses that `create_lazy_record` makes of each dataclass."""

    record_type: type
    create_field: Callable[[str], Any]

    def __eq__(self, other: object) -> bool:
        """Compare field by field, with tracing on."""
        if self is other or not isinstance(other, self.record_type):
            return self is other
        names = [field.name for field in dataclasses.fields(self.record_type)]
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def __hash__(self) -> int:
        raise CrosshairUnsupported("it hashes a symbolic record")


class _LazyField:
    """A descriptor that the instance's own attribute shadows after the first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, record: LazyRecord, _: type) -> Any:
        with NoTracing():
            value = vars(record)[self._name] = record.create_field(self._name)
            return value


def create_lazy_record(kind: type, create_field: Callable[[str], Any], **fields: Any) -> Any:
    """Return an instance of the dataclass `kind`, which calls `create_field` for other `fields`."""
    record: LazyRecord = object.__new__(_get_lazy_class(kind))
    vars(record).update(fields, create_field=create_field)
    return record


@cache
def _get_lazy_class(kind: type) -> type[LazyRecord]:
    descriptors = {field.name: _LazyField(field.name) for field in dataclasses.fields(kind)}
    return type(kind.__name__, (LazyRecord, kind), {"record_type": kind, **descriptors})


def replace_fields(record: Any, changes: Mapping[str, Any]) -> Any:
    """Do what `dataclasses.replace` does, without reading the other fields of a lazy `record`."""
    if isinstance(record, LazyRecord):
        return create_lazy_record(record.record_type, partial(getattr, record), **changes)
    return dataclasses.replace(record, **changes)


def realize_value(value: Any) -> Any:
    """Return a concrete value that satisfies the constraints of the finished path on `value`."""
    if isinstance(value, LazyRecord):
        fields = [
            field.name
            for field in dataclasses.fields(value.record_type)
            if field.name in vars(value) or field.default is dataclasses.MISSING
        ]
        return value.record_type(**{name: realize_value(getattr(value, name)) for name in fields})
    if isinstance(value, LinearSet):
        return frozenset(map(realize_value, value))
    if type(value) is tuple:
        return tuple(map(realize_value, value))
    if isinstance(value, Struct | tuple):
        names = _get_field_names(type(value))
        return type(value)(**{name: realize_value(getattr(value, name)) for name in names})
    return realize(value)
