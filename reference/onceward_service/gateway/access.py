"""Browser logins and paired devices. Only the hashes of their tokens are stored."""

import secrets
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import field, json

from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward_service.clock import WallClock
from onceward_service.formats import decode_document
from onceward_service.project import ProjectDirectory, write_private_file
from onceward_spec.gateway.state import Device, Logins
from onceward_spec.protocol.wire import Message
from onceward_spec.zones import DAY_MS, MINUTE_MS

LOGIN_CODE_LIFETIME_MS = 10 * MINUTE_MS
LOGIN_LIFETIME_MS = 30 * DAY_MS


class Grant(Message, frozen=True):
    """A login: of the paired `device`, or without one of a browser on this machine."""

    token_hash: str = field(name="hash")
    expires_at: int
    device: str | None = None


class _GrantsFile(Message, frozen=True, omit_defaults=False):
    grants: tuple[Grant, ...] = ()
    format: Literal[1] = 1


class _Invitation(NamedTuple):
    expires_at: int
    device: str | None


def hash_token(token: str) -> str:
    """Return the hash by which `token` is known to the gateway."""
    return sha256(token.encode()).hexdigest()


def revoke_login(project: ProjectDirectory, token_hash: str) -> None:
    """End the login with `token_hash`, if there is one.

    This creates an empty marker file, which the service checks on every request. So it needs
    neither a running service nor a free disk block.
    """
    if any(grant.token_hash == token_hash for grant in _read_grants(project)):
        _get_logout_marker(project, token_hash).touch(0o600)


class AccessRegistry:
    """The logins of `project`. The owner's token, which the command line uses, never expires."""

    def __init__(self, project: ProjectDirectory, clock: WallClock) -> None:
        self._project, self._clock = project, clock
        self._owner_hash = hash_token(project.load_secret("token"))
        self._invitations: dict[str, _Invitation] = {}  # By the hash of the login code.
        self._grants = _read_grants(project)

    def is_owner(self, token_hash: str) -> bool:
        """Return whether `token_hash` is that of the owner's token."""
        return token_hash == self._owner_hash

    def get_logins(self) -> Logins:
        """Return the valid logins in the form that the gateway's decisions take."""
        grants = self.list_valid_grants()
        browsers = {grant.token_hash for grant in grants if not grant.device}
        devices = tuple(
            Device(grant.token_hash, grant.expires_at) for grant in grants if grant.device
        )
        return Logins(frozenset({self._owner_hash, *browsers}), devices)

    def list_valid_grants(self) -> list[Grant]:
        """Return the grants that have neither expired nor been logged out."""
        return [
            grant
            for grant in self._grants
            if self._clock() < grant.expires_at
            and not _get_logout_marker(self._project, grant.token_hash).exists()
        ]

    def create_login_code(self, device: str | None) -> str:
        """Return a one-time code that logs in `device`, or with None a local browser."""
        code = secrets.token_urlsafe(24)
        expires_at = self._clock() + LOGIN_CODE_LIFETIME_MS
        self._invitations[hash_token(code)] = _Invitation(expires_at, device)
        return code

    def redeem_login_code(self, code: str, is_device: bool) -> str:
        """Return a new token for `code`. `is_device` says whether it came to the device port."""
        invitation = self._invitations.get(hash_token(code))
        if (
            invitation is None
            or invitation.expires_at < self._clock()
            or bool(invitation.device) != is_device
        ):
            detail = "this link is used or expired, or is for another port"
            raise RequestDeniedError("unauthenticated", detail)
        token = secrets.token_urlsafe(32)
        grant = Grant(hash_token(token), self._clock() + LOGIN_LIFETIME_MS, invitation.device)
        self._save_grants([*self.list_valid_grants(), grant])
        del self._invitations[hash_token(code)]
        return token

    def revoke_device(self, device: str) -> None:
        """End the logins of `device`, and cancel its unused login codes."""
        code_hashes = [key for key, value in self._invitations.items() if value.device == device]
        grants = [grant for grant in self.list_valid_grants() if grant.device == device]
        if not code_hashes and not grants:
            raise RequestDeniedError("malformed", f"no device is called {device}")
        for code_hash in code_hashes:
            del self._invitations[code_hash]
        for grant in grants:
            self.log_out(grant.token_hash)

    def log_out(self, token_hash: str) -> None:
        """End the login with `token_hash`."""
        revoke_login(self._project, token_hash)

    def _save_grants(self, grants: list[Grant]) -> None:
        path = _get_grants_path(self._project)
        write_private_file(path, json.encode(_GrantsFile(tuple(grants))))
        removed_grants, self._grants = set(self._grants) - set(grants), tuple(grants)
        for grant in removed_grants:
            _get_logout_marker(self._project, grant.token_hash).unlink(missing_ok=True)


def _get_grants_path(project: ProjectDirectory) -> Path:
    return project.path / "logins.json"


def _get_logout_marker(project: ProjectDirectory, token_hash: str) -> Path:
    return project.path / f"logout-{token_hash}"


def _read_grants(project: ProjectDirectory) -> tuple[Grant, ...]:
    if not (path := _get_grants_path(project)).exists():
        return ()
    advice = ". Delete it, and log in again."
    return decode_document(str(path), path.read_bytes(), _GrantsFile, advice).grants
