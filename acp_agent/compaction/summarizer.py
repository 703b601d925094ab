"""Asks a model for the summary, a chunk at a time, and stops asking one that keeps failing."""

import logging
from collections.abc import Callable
from math import inf

from acp_agent.compaction.clipping import clip
from acp_agent.compaction.settings import CompactionSettings
from acp_agent.compaction.sizes import BYTES_PER_TOKEN
from acp_agent.compaction.summary import accept, first_chunk
from acp_agent.loop.model import Complete, ModelError
from acp_agent.prompts import prompt

log = logging.getLogger(__name__)


# Shares of the summarizer's window. The rest is for the instructions, the answer and error in the estimate.
CHUNK_SHARE = 0.45
SUMMARY_SHARE = 0.12
REQUEST_SHARE = 0.04
MAX_SUMMARY_BYTES = 16_000
MIN_WINDOW_TOKENS = 1_000
BYTES_PER_WORD = 10  # generous, so that a summary of the length asked for is never cut


class SummaryFailed(Exception):
    """Says why, for the user."""


class Summarizer:
    def __init__(
        self, settings: CompactionSettings, ask: Complete, window: Callable[[], int], clock: Callable[[], float]
    ) -> None:
        self._settings = settings
        self._ask = ask
        self._window = window
        self._clock = clock
        self._failures = 0
        self._rest_until = -inf

    @property
    def given_up(self) -> bool:
        return self._failures >= self._settings.max_failures

    @property
    def resting(self) -> bool:
        return self._clock() < self._rest_until

    async def summarize(self, transcript: str, *, earlier: str, request: str, focus: str, window: int) -> str:
        """Fold the transcript into the earlier summary. `window` is that of the model that will read the result."""
        try:
            summary = await self._roll(transcript, earlier, request, focus, window)
        except Exception as error:
            log.warning("Summarizing failed: %s", error)
            self._failures += 1
            self._rest_until = self._clock() + self._settings.cooldown_seconds
            raise SummaryFailed(str(error) or type(error).__name__) from error
        self._failures, self._rest_until = 0, -inf
        return summary

    async def _roll(self, transcript: str, summary: str, request: str, focus: str, reader_window: int) -> str:
        window = max(self._window(), MIN_WINDOW_TOKENS)
        while transcript:
            room = window * BYTES_PER_TOKEN
            limit = min(MAX_SUMMARY_BYTES, int(min(window, reader_window) * BYTES_PER_TOKEN * SUMMARY_SHARE))
            chunk = first_chunk(transcript, int(room * CHUNK_SHARE))
            question = prompt(
                "compaction/summarize",
                earlier=clip(summary, 2 * limit),
                transcript=chunk,
                request=clip(request, int(room * REQUEST_SHARE)),
                focus=focus and prompt("compaction/focus", focus=clip(focus, int(room * REQUEST_SHARE))),
                words=limit // BYTES_PER_WORD,
            )
            try:
                answer = await self._ask(prompt("compaction/summarizer"), question)
            except ModelError as error:
                # Halve what was really sent, which may be far less than the window that we believed in.
                window = min(error.window or window, int(len(chunk) / CHUNK_SHARE / BYTES_PER_TOKEN / 2))
                if error.kind != "overflow" or window < MIN_WINDOW_TOKENS:
                    raise
                continue
            if (accepted := accept(answer, limit)) is None:
                raise SummaryFailed("The model's answer had too little in it to stand for the conversation.")
            summary, transcript = accepted, transcript[len(chunk) :]
        return summary
