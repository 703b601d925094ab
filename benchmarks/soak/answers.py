"""Which answers a prompt and those that interrupt it may get, given what was done to them."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.scripts import Script
from benchmarks.soak.session import PATIENCE_SECONDS
from benchmarks.soak.terminals import Json
from fakes.editor import Refused

KILLED, CANCELLED, FINISHED, FAILED = "killed", "cancelled", "end_turn", "provider error"
_REQUEST_CANCELLED = -32800
_FROM_FAULTS = {"output limit": "max_tokens", "refusal": "refusal", "no summary": "max_turn_requests"}
_RECOVERABLE = ("429", "500", "cut", "early end", "error in the stream")  # one of these alone fails no prompt
_PLAN_CYCLES = 2


@dataclass
class Exchange:
    prompts: list[tuple[str, Future[Json]]] = field(default_factory=list)  # the mark is empty for a command
    scripts: list[Script] = field(default_factory=list)
    was_cancelled: bool = False
    must_be_cancelled: bool = False
    steering: str = ""  # the mark of a message whose answer is that of the command sent after it
    was_revised: bool = False  # the user has asked for another plan
    was_review_declined: bool = False  # the user wanted no second review of unchanged work

    def endings(self, findings: Findings) -> list[str]:
        """Wait for every answer. Raises TimeoutError."""
        try:
            endings = [_ending(future) for _, future in self.prompts]
        except TimeoutError:
            raise TimeoutError(f"waiting for {[mark or 'a command' for mark, _ in self.prompts]}") from None
        for number, ending in enumerate(endings):
            allowed = {KILLED, CANCELLED} if self.must_be_cancelled and number == 0 else self._possible()
            # On a busy machine the fake provider may stall without being told to.
            if ending.partition(":")[0] not in allowed and "retry.idle_timeout" not in ending:
                name = self.prompts[number][0] or "a command"
                findings.fail(Check.ANSWERS, f"{name} ended with {ending}, not one of {sorted(allowed)}")
            findings.count(f"answers: {ending.partition(':')[0]}")
        return endings

    def heard(self, endings: list[str]) -> list[str]:
        """The marks of the prompts that must be in the conversation by now."""
        unsure = ("", self.steering) if self.was_cancelled else ("",)
        ended = zip(self.prompts, endings, strict=True)
        return [mark for (mark, _), end in ended if mark not in unsure and end not in (KILLED, CANCELLED)]

    def last_ending(self) -> str:
        return _ending(self.prompts[-1][1])

    def _possible(self) -> set[str]:
        faults = [fault for script in self.scripts for fault in script.faults]
        from_faults = {_FROM_FAULTS.get(fault, FAILED) for fault in faults}
        if len(faults) == 1 and faults[0] in _RECOVERABLE:
            from_faults.clear()
        if self.was_review_declined or sum(script.reviews.count(False) for script in self.scripts) > _PLAN_CYCLES:
            from_faults.add("max_turn_requests")
        return {FINISHED, KILLED, *from_faults, *([CANCELLED] if self.was_cancelled else [])}


def _ending(future: Future[Json]) -> str:
    try:
        return future.result(PATIENCE_SECONDS)["stopReason"]
    except EOFError:
        return KILLED
    except Refused as error:
        if error.code == _REQUEST_CANCELLED:
            return CANCELLED
        return f"{'exception' if str(error).startswith('session/prompt failed') else FAILED}: {error}"
