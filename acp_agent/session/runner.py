"""Sends a prompt to the model: turns it into messages, and runs the loop on the session's own context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from acp_agent.extensions.commands import INLINE_COMMAND
from acp_agent.loop.call import CallAttempt
from acp_agent.loop.events import LoopEvent, Notice, ToolEnd
from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.messages import Json, Message, Note, ToolCall, ToolMessage, UserMessage
from acp_agent.loop.model import BYTES_PER_TOKEN, ModelError
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.run import run_loop
from acp_agent.prompts import prompt as prompt_text
from acp_agent.session.base import BadInput, SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import CANCELLED_MARK
from acp_agent.session.extensions import Extensions
from acp_agent.session.inbox import Prompt
from acp_agent.session.mentions import MAX_TOTAL_BYTES, user_content
from acp_agent.session.models import Models
from acp_agent.session.policies import Steering, main_policies
from acp_agent.session.prefix import ToolSet
from acp_agent.session.review import Reviewer
from acp_agent.session.subagents import permit_without_pausing
from acp_agent.session.titles import Titles
from acp_agent.session.workspace import SessionWorkspace

_MENTIONS_SHARE = 0.4  # of the window


@dataclass
class Runner:
    session: SessionBase
    conversation: Conversation
    workspace: SessionWorkspace
    extensions: Extensions
    models: Models
    tools: ToolSet
    titles: Titles
    reviewer: Reviewer
    lasting_policies: Sequence[Hooks]  # those that keep their state from one run to the next

    async def chat(self, prompt: Prompt, text: str | None = None, *, run_commands: bool = False) -> Outcome:
        """Send a prompt to the model, with `text` in place of what was typed and, if asked, its !`commands` run."""
        self.titles.name_after(prompt.text)
        if prompt.blocks:  # a resumed run belongs to the prompt that paused, so one /undo takes back all of it
            self.workspace.begin_prompt(prompt.text)
        if text and run_commands and (text := await self._with_command_output(text)) is None:
            self.conversation.keep_from_model(prompt)
            return Success("rejected")
        outcome = await self.run(await self.opening_messages(prompt.blocks, text) if prompt.blocks else [])
        self.follow_up(outcome, text or prompt.text)
        return outcome

    async def prepare(self) -> None:
        """Fix the system prompt and the tools for the coming prompt."""
        self.models.preload(self.session.model)
        await self.tools.prepare()

    async def opening_messages(self, blocks: list[Json], text: str | None = None) -> list[Message]:
        """All that is due to the model, with the prompt last. The caller must run them before it awaits anything."""
        await self.prepare()
        message = await self.user_message(blocks, text)
        if current := self.session.inbox.current:
            message = replace(message, id=current.id)
        cancelled = await self.session.inbox.take_cancelled(self._cancelled_message)
        return [*self.conversation.take_notes(), *cancelled, message]

    async def run(
        self, messages: Sequence[Message], first: Sequence[Hooks] = (), *, steer_at_once: bool = False
    ) -> Outcome:
        """One run of the loop with every policy. The follow-ups of the hooks in `first` go before the gates'."""
        session, conversation = self.session, self.conversation
        if self.tools.offered is None:
            await self.prepare()
        limit = 1 if session.settings.steering == "one-at-a-time" else None
        policies = [
            *main_policies(
                session, conversation, self.workspace, self.extensions, self.models, [*self.lasting_policies, *first]
            ),
            Steering(session.inbox, self._steering_message, limit=limit, at_once=steer_at_once),
        ]
        permit = self.workspace.permissions.for_run()
        run = self.models.new_run(conversation.context, policies, emit=conversation.emit, permit=permit)
        outcome = await run_loop(run, messages)
        await _withdraw_if_refused(run, outcome)
        if isinstance(outcome, ToolLoopLimit) and not self.models.limit.is_stopped:
            conversation.record(Notice(outcome.reason, "warning"))
        return outcome

    def follow_up(self, outcome: Outcome, request: str) -> None:
        """Start the work that follows a prompt without delaying its answer."""
        if outcome == Success():
            self.reviewer.start_advisory_review(request)
        if isinstance(outcome, Success | ToolLoopLimit):
            self.titles.start_generation()

    async def user_message(self, blocks: list[Json], text: str | None = None) -> UserMessage:
        """The blocks with their mentions expanded, and with `text` in place of their own."""
        await self.conversation.masking.admit(blocks)
        given = blocks
        if text is not None:
            given = [{"type": "text", "text": text}, *(block for block in blocks if block["type"] != "text")]
        room = int(self.models.compactor.window(self.session.model) * _MENTIONS_SHARE) * BYTES_PER_TOKEN
        files, may_mention = self.workspace.files, self.workspace.policy.may_mention
        judge = hooks.may_mention if (hooks := self.extensions.shell_hooks) else None
        try:
            content = await user_content(given, files, may_mention, judge, max_bytes=min(room, MAX_TOTAL_BYTES))
        except ValueError as error:
            raise BadInput(str(error)) from None
        return UserMessage(content, as_sent=tuple(blocks))

    async def text_for_hooks(self, prompt: Prompt) -> str:
        """What was typed, and then the attachments as the model would get them."""
        attached = [block for block in prompt.blocks if block["type"] != "text"]
        return f"{prompt.text}\n{(await self.user_message(attached)).text}" if attached else prompt.text

    async def _with_command_output(self, text: str) -> str | None:
        """Each command is a call of `bash`, judged and shown like the model's. None if the user rejects one."""
        outputs = {}
        for command in dict.fromkeys(INLINE_COMMAND.findall(text)):
            await self.prepare()
            permit = partial(permit_without_pausing, self.workspace.permissions.for_run(), None)
            run = self.models.new_run(
                self.conversation.context, self.extensions.subagent_policies({}), emit=self._show, permit=permit
            )
            attempt = CallAttempt(run, ToolCall("bash", {"command": command}, kind="execute"))
            try:
                await attempt.perform()
            finally:
                await self.conversation.emit(ToolEnd(answer := attempt.answer()))
            if attempt.halt:
                return None
            output = answer.result.text.strip()
            outputs[command] = f"[`{command}` failed or was not run: {output}]" if answer.result.is_error else output
        return INLINE_COMMAND.sub(lambda found: outputs[found[1]], text)

    async def _show(self, event: LoopEvent) -> None:
        self.conversation.show(event)

    async def _steering_message(self, prompt: Prompt, *before: Json) -> UserMessage | None:
        if prompt.command or not prompt.blocks:
            return None
        hooks = self.extensions.shell_hooks
        try:
            if (notes := await hooks.notes_for_prompt(await self.text_for_hooks(prompt)) if hooks else []) is None:
                return None
            message = await self.user_message([*before, *prompt.blocks])
            return replace(message, content=(*message.content, *(note.content[0] for note in notes)), id=prompt.id)
        except BadInput:  # it is refused when it reaches the front of the queue
            return None

    async def _cancelled_message(self, prompt: Prompt) -> UserMessage | None:
        return await self._steering_message(prompt, CANCELLED_MARK)


async def _withdraw_if_refused(run: Run, outcome: Outcome) -> None:
    """A refused prompt leaves the context, as ACP promises. If it stayed, every later request would be refused too."""
    match outcome:
        case Success("refusal"):
            reason = "The model refused."
        case Failed(ModelError(kind="refusal") as error):
            reason = str(error)
        case _:
            return
    said = {message.id for message in run.added if isinstance(message, UserMessage)}
    messages = run.context.messages
    start = next((index for index, message in enumerate(messages) if message.id in said), None)
    if start is not None:
        await run.replace_context(Context(run.context.system, messages[:start], run.context.tools))
        if any(isinstance(message, ToolMessage) for message in run.added):
            await run.add(Note("refused", prompt_text("session/refused")))
        reason += " Later prompts will be sent without this request."
    await run.emit(Notice(reason, "warning"))
