"""The text that stands as a prompt's answer, for front ends that report only one."""

from acp_agent.loop.events import AgentEnd, AgentStart, MessageEnd
from acp_agent.loop.messages import Aside, AssistantMessage, Note, UserMessage
from acp_agent.session.events import PromptEnded, PromptStarted, SessionEvent


class FinalText:
    """It is the last thing that was said. But when a gate sends the model back, its summary is kept in front.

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
                self.text, self._kept, self._has_stopped, self._takes_asides = "", "", False, True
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
