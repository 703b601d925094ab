"""Keeps garbage collection out of the way at launch, and gives memory back when the last session has closed.

A full collection walks every object that is not frozen, and comes only once their number has grown by a quarter. So
libraries are frozen: otherwise each collection would stop the loop for long, and closed sessions would pile up.
"""

import gc
import sys
from contextlib import suppress

import anyio

_LOADING_SECONDS = 3  # the first session has usually loaded by then
_LIBRARY_MODULES = 100  # fewer new modules than this are not worth walking the whole heap for
_IDLE_WORKER_SECONDS = 11  # anyio ends a worker thread that has been idle for 10 s, but only when it needs one
_M_ARENA_MAX = -8  # from glibc's malloc.h


class Memory:
    def __init__(self) -> None:
        self._frozen_modules = 0
        self._released = anyio.Event()
        # By default each worker thread gets a heap of its own, whose free end `malloc_trim` does not give back.
        _call_glibc("mallopt", _M_ARENA_MAX, 1)

    async def serve(self) -> None:
        """Run this for the life of the process. It turns collection on, and ends idle threads after each release."""
        await anyio.sleep(_LOADING_SECONDS)
        self._freeze()
        gc.enable()
        while True:
            await self._released.wait()
            self._released = anyio.Event()
            await anyio.sleep(_IDLE_WORKER_SECONDS)
            await anyio.to_thread.run_sync(_call_glibc, "malloc_trim", 0)

    def release(self) -> None:
        """Call this only while no session is open, since it stops the loop."""
        if len(sys.modules) - self._frozen_modules >= _LIBRARY_MODULES:
            self._freeze()
        else:
            gc.collect()
        _call_glibc("malloc_trim", 0)
        self._released.set()

    def _freeze(self) -> None:
        gc.unfreeze()  # a session that was open at the last freeze may have closed
        gc.collect()
        gc.freeze()
        gc.collect()  # full collections are paced by the heap that the last one saw
        self._frozen_modules = len(sys.modules)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):  # a Python without ctypes, or another C library
            import ctypes

            getattr(ctypes.CDLL(None), name)(*arguments)
