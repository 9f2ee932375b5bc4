"""Wait for users' async rewards, checkers and tools."""

import asyncio
import functools
import inspect
import os
import threading
from typing import Any


def awaited(results: list[Any]) -> list[Any]:
    """All at once. An exception takes the place of its result."""
    if not any(map(inspect.isawaitable, results)):
        return results

    async def one(result: Any) -> Any:
        return await result if inspect.isawaitable(result) else result

    async def together() -> list[Any]:
        return await asyncio.gather(*map(one, results), return_exceptions=True)

    future = asyncio.run_coroutine_threadsafe(together(), _event_loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()  # After an interrupt or a timeout.


@functools.cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all calls, since a client or a semaphore belongs to the loop that first used it.

    It has a thread of its own, since a notebook's thread already runs a loop.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
