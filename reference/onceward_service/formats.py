"""Decoding of stored documents, which distinguishes a corrupt one from a later release's."""

from contextlib import suppress

from msgspec import DecodeError, Struct, json

from onceward.ports import PortError

DOCUMENT_FORMAT = 1
_DECODE_ERRORS = (DecodeError, UnicodeError, RecursionError)


class _FormatHeader(Struct):
    format: int


def decode_document[T](name: str, data: bytes, document_type: type[T], advice: str = "") -> T:
    """Decode the JSON in `data` as `document_type`, or raise a `PortError` that mentions `name`.

    `advice` is appended to the message for a corrupt document. It is left out for a document in a
    later format, which the user must not delete.
    """
    try:
        return json.decode(data, type=document_type)
    except _DECODE_ERRORS as error:
        with suppress(*_DECODE_ERRORS):
            stored_format = json.decode(data, type=_FormatHeader).format
            check_version(name, "format", stored_format, DOCUMENT_FORMAT)
        raise PortError(f"{name} is corrupt: {error}{advice}") from None


def check_version(name: str, field: str, stored_version: int, supported_version: int) -> None:
    """Raise `PortError` if the version in `field` of `name` is later than `supported_version`."""
    if stored_version > supported_version:
        raise PortError(
            f"{name} has {field} {stored_version}, and this release reads only"
            f" {supported_version}: upgrade onceward"
        )
