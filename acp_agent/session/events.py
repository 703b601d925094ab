"""What a session tells its front end, beside the loop's events."""

from typing import NamedTuple, TypeAlias

from acp_agent.loop.events import AgentEnd, AgentStart, LoopEvent, MessageEnd
from acp_agent.loop.messages import Aside, AssistantMessage, Note, UserMessage
from acp_agent.prompts import prompt

# The `as_sent` of a message in the user's role whose words the user has already seen, such as a plan's request.
HIDDEN_FROM_REPLAY = ({"type": "text", "text": ""},)
# The block that tells the model, and a later summary, that the message behind it was cancelled. No user typed it.
CANCELLED_MARK = {"type": "text", "text": prompt("session/cancelled") + "\n"}


class PromptStarted:
    """A prompt has reached the front of the queue."""


class PromptEnded:
    """It always follows, also after an error or a cancel."""


class UsageChanged(NamedTuple):
    used: int
    window: int
    cost: float | None  # in US dollars


class TitleChanged(NamedTuple):
    title: str


class CommandInfo(NamedTuple):
    name: str
    description: str
    hint: str


class CommandsChanged(NamedTuple):
    commands: tuple[CommandInfo, ...]


class ChoicesChanged(NamedTuple):
    """The pickers hold something new."""

    mode: bool = False  # the mode is among it


class SubagentStarted(NamedTuple):
    """A sub-agent begins under a tool card, whose ToolUpdates list its progress."""

    card_id: str
    title: str
    task: str


class SubagentEvent(NamedTuple):
    """An event of a sub-agent's own run, from AgentStart to AgentEnd. None of them is stored."""

    card_id: str
    event: LoopEvent


_Change: TypeAlias = UsageChanged | TitleChanged | CommandsChanged | ChoicesChanged
SessionEvent: TypeAlias = LoopEvent | PromptStarted | PromptEnded | _Change | SubagentStarted | SubagentEvent


class FinalText:
    """A prompt's answer, for front ends that report only one: the last thing that was said.

    When a gate sends the model back, its summary is kept in front.
    A model that is told to check its work answers "Passes.", and does not repeat what it had said.
    """

    def __init__(self) -> None:
        self.text = ""
        self._kept = ""
        self._has_stopped = False
        self._takes_asides = False  # not a review's findings, which come during a run or after the prompt

    def on_event(self, event: SessionEvent) -> None:
        match event:
            case PromptStarted():
                self.text = self._kept = ""
                self._has_stopped, self._takes_asides = False, True
            case AgentStart() | AgentEnd() | PromptEnded():
                self._takes_asides = isinstance(event, AgentEnd)
            case MessageEnd(AssistantMessage(text=text) as reply):
                self._has_stopped = not reply.calls
                if text.strip():
                    self.text = text if self._kept in text else f"{self._kept}\n\n{text}"
            case MessageEnd(Note()) if self._has_stopped:
                self._kept = self.text
            case MessageEnd(UserMessage()):
                self._kept, self._has_stopped = "", False
            case MessageEnd(Aside("agent", text)) if self._takes_asides:
                self.text = text
