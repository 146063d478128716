"""Signing and verifying the messages on the bridge.

The signature excludes every process that cannot read the shared secret. It is no defence against
one that can, such as a shell that runs as the same user.
"""

import hmac

from msgspec import DecodeError, json

from onceward.errors import CommandRefusedError
from onceward_spec.gateway.messages import MAX_BODY_BYTES, Envelope, EnvelopePayload

# A relayed request body grows by a third when it is encoded as base64.
MAX_ENVELOPE_BYTES = 2 * MAX_BODY_BYTES


def sign_envelope(payload: EnvelopePayload, secret: bytes) -> Envelope:
    """Return an envelope that contains `payload`, signed with `secret`."""
    body = json.encode(payload)
    return Envelope(body, hmac.digest(secret, body, "sha256"))


def verify_envelope(envelope: Envelope, secret: bytes) -> EnvelopePayload:
    """Return the payload of `envelope`.

    Raises `CommandRefusedError` if it is too large, is not signed with `secret`, or is malformed.
    """
    if len(envelope.body) > MAX_ENVELOPE_BYTES:
        detail = f"the envelope has {len(envelope.body)} bytes; the limit is {MAX_ENVELOPE_BYTES}"
        raise CommandRefusedError("invalid", detail)
    check_signature(envelope, secret)
    try:
        return json.decode(envelope.body, type=EnvelopePayload)
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise CommandRefusedError("invalid", f"the envelope is malformed: {error}") from None


def check_signature(envelope: Envelope, secret: bytes) -> None:
    """Raise `CommandRefusedError` unless `envelope` is signed with `secret`."""
    expected_signature = hmac.digest(secret, envelope.body, "sha256")
    if not hmac.compare_digest(envelope.signature, expected_signature):
        raise CommandRefusedError("invalid", "the envelope's signature is wrong")


def check_address(payload: EnvelopePayload, address: tuple[str, str]) -> None:
    """Raise `CommandRefusedError` unless `payload` is for the project and Location in `address`."""
    if (payload.project, payload.location) != address:
        detail = (
            "the envelope is for another project or Location: "
            f"project {payload.project!r}, Location {payload.location!r}"
        )
        raise CommandRefusedError("invalid", detail)
