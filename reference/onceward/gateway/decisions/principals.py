"""Authentication. A cookie is never looked up among the devices, nor a device among the cookies."""

from onceward.contracts import ensure
from onceward_spec.gateway.messages import Caller
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Logins, Principal


@ensure(
    lambda result, caller: result is None or (result.kind == "device") == bool(caller.device),
    GatewayRule.PRINCIPALS_APART,
)
def authenticate_caller(caller: Caller, logins: Logins, now_ms: int) -> Principal | None:
    """Return the principal of `caller`, or None if `logins` does not authorise it at `now_ms`.

    The socket determines the kind of principal, so a cookie sent over Remote Control is ignored.
    """
    if caller.device:
        principal = Principal("device", caller.device)
    else:
        principal = Principal("cookie", caller.cookie or "")
    return principal if is_authorised(principal, logins, now_ms) else None


def is_authorised(principal: Principal, logins: Logins, now_ms: int) -> bool:
    """Return whether `logins` authorises `principal` at `now_ms`."""
    if principal.kind == "cookie":
        return principal.id in logins.cookies
    return logins.remote_connected and any(
        device.id == principal.id and not device.revoked and now_ms < device.expires_at
        for device in logins.devices
    )
