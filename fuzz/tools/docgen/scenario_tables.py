"""The tables of spec/scenarios.md, rendered from the types that decode a replay file."""

import inspect
import re
from types import ModuleType
from typing import Any, get_args

from msgspec import json, structs
from msgspec.inspect import LiteralType, UnionType, type_info

from docgen.markdown import format_table
from onceward_properties.recurring import actions
from onceward_properties.simulator import actions as shared_actions


def render_actions(union: Any) -> str:
    """Return a table of the action classes in `union`, under the names in replay files."""
    rows = []
    for action_type in get_args(union):
        description = " ".join(action_type.__doc__.split())
        fields = structs.fields(action_type)
        for field in fields:
            description = description.replace(f"`{field.name}`", f"`{field.encode_name}`")
        for other_type in get_args(actions.Action):
            description = description.replace(f"`{other_type.__name__}`", _format_tag(other_type))
        field_list = "<br>".join(_format_field(field) for field in fields)
        rows.append((_format_tag(action_type), field_list, description))
    return format_table(("`do`", "Fields", "What happens"), rows)


def render_fault_kinds() -> str:
    """Return a table of the kinds of fault."""
    rows = _describe_values(shared_actions, "FaultKind")
    return format_table(("`kind`", "Effect on the port call"), rows)


def render_family_changes() -> str:
    """Return a table of the changes that the action `work` can make."""
    return format_table(("`what`", "Change"), _describe_values(actions, "FamilyChange"))


def render_setup() -> str:
    """Return a table of the fields of a scenario's setup, each with its comment in the source."""
    source = inspect.getsource(actions.Setup)
    rows = []
    for field in structs.fields(actions.Setup):
        match = re.search(rf"^((?: +# .*\n)*) +{field.name}: .*?(?:  # (.*))?$", source, re.M)
        assert match is not None, field.name
        comment_above = " ".join(line.strip().removeprefix("# ") for line in match[1].splitlines())
        rows.append((_format_field(field), comment_above or match[2] or ""))
    return format_table(("Field", "Note"), rows)


def _format_tag(action_type: Any) -> str:
    return f"`{action_type.__struct_config__.tag}`"


def _format_field(field: structs.FieldInfo) -> str:
    """Format the name of `field` with its default, and its values if it is an enumeration."""
    text = f"`{field.encode_name}`"
    if not field.required:
        text += f" = `{json.encode(field.default).decode()}`"
    field_type = type_info(field.type)
    members = field_type.types if isinstance(field_type, UnionType) else (field_type,)
    values = [v for member in members if isinstance(member, LiteralType) for v in member.values]
    return f"{text} ({', '.join(map(str, values))})" if values else text


def _describe_values(module: ModuleType, alias_name: str) -> list[tuple[str, str]]:
    """Pair each value of the Literal `alias_name` in `module` with its comment in the source."""
    comments = dict(re.findall(r'^ +"(.+)",  # (.+)$', inspect.getsource(module), re.M))
    return [(f"`{value}`", comments[value]) for value in get_args(getattr(module, alias_name))]
