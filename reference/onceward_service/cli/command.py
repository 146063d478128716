"""The click classes of the service's commands, which map its errors to exit statuses."""

import re
from collections.abc import Callable
from inspect import iscoroutine
from typing import Any
lazy import asyncio

import click

from onceward_cli.command import InputError, Subcommand
from onceward_service.errors import ServiceError, UnknownOutcomeError
lazy from onceward.errors import CommandRefusedError
lazy from onceward.ports import PortError
lazy from onceward_service.gateway.client import ServiceClient
lazy from onceward_service.project import find_project_directory


class UnknownOutcomeExit(InputError):
    """Ends a command whose request may or may not have taken effect."""

    exit_code = 3


class ServiceCommand(Subcommand):
    """A command whose function may be `async`, and may raise the service's errors."""

    def __init__(self, *args: Any, callback: Callable[..., Any], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.callback = lambda **parameters: _run_callback(callback, parameters)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `args`, noting any that is not UTF-8, which Python decodes to surrogates."""
        invalid_args = [arg for arg in args if re.search("[\ud800-\udfff]", arg)]
        ctx.meta["invalid_args"] = invalid_args
        return super().parse_args(ctx, args)


class ServiceGroup(click.Group):
    """A group of `ServiceCommand`s."""

    command_class = ServiceCommand


def create_client() -> ServiceClient:
    """Return a client for the project and the caller that the environment selects."""
    return ServiceClient.from_environment(find_project_directory())


def _run_callback(callback: Callable[..., Any], parameters: dict[str, Any]) -> None:
    if invalid_args := click.get_current_context().meta["invalid_args"]:
        raise InputError(f"the argument {invalid_args[0][:100]!a} is not valid UTF-8")
    try:
        if iscoroutine(result := callback(**parameters)):
            asyncio.run(result)
    except UnknownOutcomeError as error:
        raise UnknownOutcomeExit(str(error)) from None
    except BrokenPipeError, click.exceptions.Exit, click.ClickException:
        raise
    except (ServiceError, PortError) as error:
        raise InputError(str(error)) from None
    except OSError as error:
        cause = f"cannot use {error.filename}: {error.strerror}" if error.filename else str(error)
        raise InputError(cause) from None
    except CommandRefusedError as error:
        raise InputError(error.detail) from None
