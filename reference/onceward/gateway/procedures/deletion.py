"""The gateway's /delete and /keep routes, which keep controls out of a Location being deleted.

The gateway deletes nothing itself. It tells the caller when deleting is safe.
"""

from onceward.gateway.decisions import deletions, permits
from onceward.gateway.ports import GatewayPorts
from onceward.gateway.procedures.bridge import check_authorised, prove_ownership
from onceward.gateway.procedures.controls import read_request_status
from onceward_spec.gateway.messages import DeletionBody, Response
from onceward_spec.gateway.state import Principal


async def begin_deletion(ports: GatewayPorts, principal: Principal, body: DeletionBody) -> Response:
    """Stop issuing permits for the Location in `body`, and try to release those that remain.

    The response is 200 if the caller may now delete the Location, and 202 if it must ask again.
    """
    target = await prove_ownership(ports, body.location)
    check_authorised(ports, principal)
    ports.memory = deletions.add_deletion(ports.memory, body.location, body.deletion)
    for permit in reversed(ports.memory.permits):
        if permit.intent.location == body.location and permits.is_idle(permit):
            await read_request_status(ports, principal, permit.intent, target)
    may_delete = deletions.may_delete(ports.memory, body.location, body.deletion)
    return Response(200 if may_delete else 202)


def end_deletion(ports: GatewayPorts, body: DeletionBody) -> Response:
    """End the deletion in `body`, whether the caller has finished it or cancelled it."""
    ports.memory = deletions.remove_deletion(ports.memory, body.location, body.deletion)
    return Response(200)
