"""Sharing one campaign among xdist's workers, which may have nothing in common but the controller.

A worker that needs a campaign's result asks the controller for shards until none is left. The
controller assigns each shard to one worker, and assigns it again if that worker dies. When the last
result arrives, it sends all results to every waiting worker.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import Any

CHANNEL_KEY = "onceward_channel"
type WorkerChannel = Any  # An execnet channel. execnet is installed only with xdist.
type ShardResult = dict[str, Any]
# The campaign's name, its shard count, and the result of the shard that the worker just finished.
type _WorkRequest = tuple[str, int, dict[int, ShardResult]]


@dataclass
class _CampaignShards:
    shard_count: int = 1
    assigned_workers: dict[int, WorkerChannel] = field(default_factory=dict)
    results: dict[int, ShardResult] = field(default_factory=dict)
    waiting_workers: list[WorkerChannel] = field(default_factory=list)

    def reply_to_waiting_workers(self) -> None:
        """Send each waiting worker an unassigned shard's number, or all results if they are in."""
        shards = range(1, self.shard_count + 1)
        while self.waiting_workers:
            reply: int | list[ShardResult]
            unassigned = set(shards) - self.results.keys() - self.assigned_workers.keys()
            if len(self.results) == self.shard_count:
                reply = [self.results[shard] for shard in shards]
            elif unassigned:
                reply = min(unassigned)
                self.assigned_workers[reply] = self.waiting_workers[0]
            else:
                return
            with suppress(OSError):  # The worker has died, and its end marker is still to come.
                self.waiting_workers.pop(0).send(reply)

    def remove_worker(self, worker: WorkerChannel) -> None:
        self.waiting_workers = [each for each in self.waiting_workers if each is not worker]
        self.assigned_workers = {
            shard: each for shard, each in self.assigned_workers.items() if each is not worker
        }


class ShardDispatcher:
    """Runs on the xdist controller, and assigns the shards of every campaign."""

    def __init__(self) -> None:
        self._campaigns: defaultdict[str, _CampaignShards] = defaultdict(_CampaignShards)
        self._lock = Lock()  # Each worker's messages arrive on a thread of their own.

    def register_worker(self, worker: WorkerChannel) -> WorkerChannel:
        """Start serving the requests that arrive on `worker`, and return it."""
        worker.setcallback(partial(self._handle_request, worker), endmarker=None)
        return worker

    def _handle_request(self, worker: WorkerChannel, request: _WorkRequest | None) -> None:
        with self._lock:
            # Whether the worker finished its shard, abandoned it or died, it no longer runs it.
            for campaign in self._campaigns.values():
                campaign.remove_worker(worker)
            if request:
                name, shard_count, results = request
                campaign = self._campaigns[name]
                campaign.shard_count = shard_count
                campaign.results.update(results)
                campaign.waiting_workers.append(worker)
            for campaign in self._campaigns.values():
                campaign.reply_to_waiting_workers()


def run_shared_campaign(
    channel: WorkerChannel, name: str, shard_count: int, run_shard: Callable[[int], ShardResult]
) -> list[ShardResult]:
    """On a worker, call `run_shard` for each shard of `name` that `channel` assigns to it.

    Return the results of all `shard_count` shards, including those that other workers ran.
    """
    finished: dict[int, ShardResult] = {}
    while True:
        channel.send((name, shard_count, finished))
        reply = channel.receive()
        if isinstance(reply, list):
            return reply
        try:
            finished = {reply: run_shard(reply)}
        except BaseException:
            channel.send(None)  # Releases the shard, which the other workers are waiting for.
            raise
