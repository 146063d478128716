"""Background tasks that end with the service."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

logger = logging.getLogger("onceward")


class BackgroundTasks:
    """A set of tasks. Unlike in a `TaskGroup`, a failure is logged and cancels no other task."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run `coroutine` as a task in this set."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._remove_task)
        return task

    async def join(self) -> None:
        """Wait until no task is left, including those that are spawned meanwhile."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Cancel every task, and wait for it to end."""
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _remove_task(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            logger.error("A background task failed", exc_info=task.exception())
