"""Hands a session's events to a plugin's listener, in order, and never makes the run wait."""

from functools import partial

import anyio

from acp_agent.loop.events import LoopEvent
from acp_agent.plugins.loaded import LoadedPlugin
from acp_agent.plugins.plugin import Listener
from acp_agent.plugins.worker import Hung, PluginFault

MAX_WAITING = 50_000  # events
_OFF = "That listener is off for this session."


class ListenerQueue:
    def __init__(self, plugin: LoadedPlugin, listener: Listener) -> None:
        self.ended = anyio.Event()
        self._plugin = plugin
        self._listener = listener
        self._send, self._waiting = anyio.create_memory_object_stream[LoopEvent](MAX_WAITING)
        self._is_open = True
        self._has_failed = False

    def on_event(self, event: LoopEvent) -> None:
        if not self._is_open:
            return
        try:
            self._send.send_nowait(event)
        except anyio.WouldBlock:
            self._plugin.report("a listener", PluginFault(f"it is {MAX_WAITING:,} events behind"), _OFF)
            self.close()

    def close(self) -> None:
        """Take no more events. Those that wait are still delivered."""
        self._is_open = False
        self._send.close()

    async def run(self) -> None:
        try:
            async for event in self._waiting:
                await self._deliver(event)
        except Hung as fault:
            self._plugin.report("a listener", fault, _OFF)
        finally:
            self.close()
            self._waiting.close()
            self.ended.set()

    async def _deliver(self, event: LoopEvent) -> None:
        try:
            await self._plugin.call(partial(self._listener, event), object, self._plugin.settings.hook_seconds)
        except Hung:
            raise
        except PluginFault as fault:
            if not self._has_failed:
                self._has_failed = True
                self._plugin.report("a listener", fault, "Its further errors go to the log.")
