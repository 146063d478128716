"""Receipts, which record that a command of an issue request was applied, and their expiry.

Only the newest receipts are kept. The horizon is the latest `issued_at` of any that was deleted. A
request from before the horizon that has no receipt may have been applied, so it is refused.
"""

from contextlib import suppress
from typing import Literal

from onceward.continuation.procedures.storage import get_spent_key
from onceward.ports import PortError, Writes
from onceward_service.stores.batching import BatchingStore
from onceward_spec.protocol.wire import Message

HORIZON_KEY = "receipt-horizon"
SPENT_KEY_PREFIX = "issue-key/"


class Receipt(Message, frozen=True, omit_defaults=False):
    """`spent_keys` are the reference's own idempotency records for the same command."""

    issue: str
    issued_at: int = 0
    spent_keys: tuple[str, ...] = ()
    format: Literal[1] = 1


class ReceiptHorizon(Message, frozen=True, omit_defaults=False):
    """The receipt of a request issued at or before `issued_at` may have been deleted."""

    issued_at: int
    format: Literal[1] = 1


def get_receipt_key(issue_id: str, request_id: str, command_index: int) -> str:
    """Return the store key of the receipt for one command of the request `request_id`."""
    return get_spent_key(issue_id, f"request/{request_id}/{command_index}")


async def prune_receipts(store: BatchingStore, max_count: int) -> None:
    """Delete all but the newest `max_count` receipts in `store`, and advance the horizon."""
    suffixes = await store.list_key_suffixes(SPENT_KEY_PREFIX)
    keys = [SPENT_KEY_PREFIX + suffix for suffix in suffixes if suffix.split("/")[1] == "request"]
    if len(keys) <= max_count:
        return
    reads = {key: store.get(key, Receipt) for key in keys}  # All are in one batch.
    receipts = {}
    for key, read in reads.items():
        with suppress(PortError):  # An unreadable receipt is left as it is.
            if receipt := await read:
                receipts[key] = receipt
    expired_keys = sorted(receipts, key=lambda key: receipts[key].issued_at)[:-max_count]

    def delete_expired(horizon: ReceiptHorizon | None) -> tuple[Writes, None]:
        writes: Writes = {}
        issued_at = horizon.issued_at if horizon else 0
        for key in expired_keys:
            writes |= dict.fromkeys((key, *receipts[key].spent_keys))
            issued_at = max(issued_at, receipts[key].issued_at)
        return writes | {HORIZON_KEY: ReceiptHorizon(issued_at)}, None

    await store.transact_many({HORIZON_KEY: ReceiptHorizon}, delete_expired)
