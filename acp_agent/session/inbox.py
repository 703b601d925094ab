"""The prompts of one session, in the order in which they came.

Every prompt waits for its own turn. While it waits, the running turn may take it in as steering,
and then it shares that turn's outcome. So no prompt can be lost to a race with the end of a run.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio

if TYPE_CHECKING:
    from acp_agent.loop.outcomes import Outcome


class Prompt:
    def __init__(self, blocks: list[dict[str, Any]]) -> None:
        self.blocks = blocks  # ACP content blocks
        self.scope = anyio.CancelScope()
        self.answered = anyio.Event()
        self.heard = False  # it reached the history, or was a command
        self.joined: Prompt | None = None
        self.outcome: Outcome | None = None

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.blocks if block["type"] == "text")


class Inbox:
    def __init__(self) -> None:
        self.current: Prompt | None = None
        self._open: list[Prompt] = []
        self._unheard: list[Prompt] = []

    @property
    def busy(self) -> bool:
        return any(not prompt.scope.cancel_called for prompt in self._open)

    def submit(self, prompt: Prompt, perform: Callable[[Prompt], Awaitable[Outcome]]) -> Awaitable[Outcome | None]:
        """The prompt takes its place at once, and the result must be awaited. That is None if it was cancelled."""
        self._open.append(prompt)
        return self._answer(prompt, perform)

    async def _answer(self, prompt: Prompt, perform: Callable[[Prompt], Awaitable[Outcome]]) -> Outcome | None:
        try:
            with prompt.scope:
                while self._open[0] is not prompt:
                    await self._open[0].answered.wait()
                await anyio.lowlevel.checkpoint_if_cancelled()
                if prompt.joined:
                    return prompt.joined.outcome
                self.current = prompt
                outcome = await perform(prompt)
                prompt.outcome = None if prompt.scope.cancel_called else outcome
            return prompt.outcome
        finally:
            self._open.remove(prompt)
            prompt.answered.set()
            if self.current is prompt:
                self.current = None
            if prompt.scope.cancel_called and not prompt.heard:
                self._unheard.append(prompt)

    def waiting(self) -> list[Prompt]:
        """The prompts that may steer the current turn; none once that turn is cancelled."""
        if self.current is None or self.current.scope.cancel_called:
            return []
        others = (prompt for prompt in self._open if prompt is not self.current)
        return [prompt for prompt in others if not prompt.joined and not prompt.scope.cancel_called]

    def join(self, prompt: Prompt) -> None:
        prompt.joined, prompt.heard = self.current, True

    def unheard(self) -> list[Prompt]:
        """Prompts cancelled before they reached the history. The user sees them in the thread, so the model must."""
        self._unheard = [prompt for prompt in self._unheard if not prompt.heard]
        return list(self._unheard)

    def cancel(self) -> None:
        for prompt in self._open:
            prompt.scope.cancel()

    def cancel_current(self) -> None:
        if self.current:
            self.current.scope.cancel()

    async def wait_until_idle(self) -> None:
        while self._open:
            await self._open[0].answered.wait()
