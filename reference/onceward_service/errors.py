"""The errors that the service's commands report to the user."""

from pathlib import Path


class ServiceError(Exception):
    """A failure that the user can correct. The message names the cause."""


class ServiceUnavailableError(ServiceError):
    """The service could not process the request, which had no effect."""


class ServiceNotRunningError(ServiceUnavailableError):
    """Nothing listens on the project's socket, so no request was sent."""

    def __init__(self, project_path: Path) -> None:
        super().__init__(f"no service runs in {project_path}: start `onceward serve`")


class UnknownOutcomeError(ServiceError):
    """The request may or may not have taken effect."""
