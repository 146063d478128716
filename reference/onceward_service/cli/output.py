"""Printing the results of the service's commands, as text or as JSON."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import zip_longest

import click
from msgspec import to_builtins

from onceward_cli.command import print_json
from onceward_cli.escaping import escape_unprintable
from onceward_service.gateway.messages import LogsBody
lazy from onceward_service.gateway.client import ServiceClient
lazy from onceward_spec.zones import get_zone_names, load_zone


def print_result(
    as_json: bool, value: object, lines: Iterable[str], **extra_fields: object
) -> None:
    """Print `lines`, or with `as_json` one object that has `value`'s fields and `extra_fields`."""
    if as_json:
        print_json(to_builtins(value) | to_builtins(extra_fields))
    else:
        for line in lines:
            click.echo(escape_unprintable(line).rstrip())


def format_table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """Return `rows` as lines with aligned columns. A cell with line breaks takes several lines."""
    line_rows = [
        line_row
        for row in rows
        for line_row in zip_longest(*(cell.split("\n") for cell in row), fillvalue="")
    ]
    widths = [max(map(len, column)) for column in zip(*line_rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths, strict=True)) for row in line_rows]


def append_output(text: str, output: str | None) -> str:
    """Return `text`, followed by the lines of a run's `output` marked with `|`."""
    return "\n".join([text, *(f"| {line}" for line in (output or "").expandtabs().splitlines())])


def format_local_time(timestamp_ms: int | None, zone_name: str | None = None) -> str:
    """Return `timestamp_ms` in the zone `zone_name`, or without a known one in the machine's."""
    if timestamp_ms is None:
        return "-"
    zone = load_zone(zone_name) if zone_name and zone_name in get_zone_names() else None
    return f"{datetime.fromtimestamp(timestamp_ms // 1000).astimezone(zone):%a %d %b %H:%M %Z}"


async def print_logs(client: ServiceClient, subject_id: str, run_id: str, as_json: bool) -> None:
    """Print the output of `run_id`, which belongs to the schedule or issue `subject_id`."""
    output = await client.call("/logs", LogsBody(subject_id, run_id), str)
    print_result(as_json, {"run": run_id, "output": output}, output.expandtabs().splitlines())
