"""The policy that moves a run to the next of `fallback_models` when its model is down or out of quota."""

from collections.abc import Callable, Sequence

from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.model import ModelError
from acp_agent.loop.state import Context, Run


class FallbackModels(Hooks):
    """Lives for one run, so the next prompt starts with the main model again. It goes after the compactor."""

    def __init__(self, models: Sequence[str], preload: Callable[[str], None]) -> None:
        self._models = models
        self._preload = preload
        self._failed: set[str] = set()

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        is_down = error.kind in ("unavailable", "rate_limit", "quota") or error.exceeded == "rate_limit"
        # A fallback with a wrong name or no key must not hide the ones after it.
        is_unusable = bool(self._failed) and run.model in self._models and error.kind in ("auth", "other")
        if not (is_down or is_unusable):
            return None
        self._failed.add(run.model)
        model = next((model for model in self._models if model not in self._failed), None)
        if model is None:
            return None
        await run.emit(Notice(f"{error} Switching from {run.model} to {model} for this prompt.", "warning"))
        self._preload(model)
        run.model = model
        return run.context
