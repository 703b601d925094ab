"""Makes a session's parts, turns a prompt into messages, and runs the loop on them with every policy."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from acp_agent.extensions.commands import INLINE_COMMAND
from acp_agent.extensions.lsp.manager import EditErrors
from acp_agent.gates.chain import Finalization, finalization_gates
from acp_agent.guards.chain import guards
from acp_agent.guards.changed_files import ObservedChanges, OutsideChanges
from acp_agent.loop.call import CallAttempt
from acp_agent.loop.events import LoopEvent, MessageEnd, Notice, ToolEnd
from acp_agent.loop.hooks import Context, Hooks, NextTurn, Run, Stop, Turn, apply_next_turn
from acp_agent.loop.messages import Aside, Json, Message, Note, ToolCall, ToolMessage, ToolResult, UserMessage
from acp_agent.loop.model import BYTES_PER_TOKEN, ModelError
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import Decision, Defer, Deny, Proposal
from acp_agent.loop.run import run_loop
from acp_agent.loop.tools import Invocation, Permit
from acp_agent.prompts import prompt as prompt_text
from acp_agent.session.base import BadInput, PromptTooLong, SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import CANCELLED_MARK
from acp_agent.session.extensions import Extensions
from acp_agent.session.inbox import Prompt
from acp_agent.session.mentions import MAX_TOTAL_BYTES, user_content
from acp_agent.session.models import Models
from acp_agent.session.prefix import SessionPrefix
from acp_agent.session.titles import Titles
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.tools.job import JobNotices, RunningJobs
from acp_agent.verification import Verification
from acp_agent.workspace.files.reader import in_thread

_MENTIONS_SHARE = 0.4  # of the window


class Runner(Hooks):
    """What slash commands, /plan and sub-agents work with.

    As a policy, it brings in what the user sends during a run. It goes last in the chain, since nothing may be awaited
    between taking a message and adding it.
    """

    def __init__(self, conversation: Conversation) -> None:
        self.session = conversation.session
        self.conversation = conversation
        self.workspace = SessionWorkspace(conversation)
        self.extensions = Extensions(conversation, self.workspace)
        self.models = Models(conversation, self.extensions.user_hooks)
        self.prefix = SessionPrefix(conversation, self.workspace, self.extensions, self.models)
        self.titles = Titles(conversation, self.models)
        self.request: str | None = None  # what the current prompt has asked the model to do, if anything
        self._follows_plan = False  # the user may have sent a correction while the plan was being written
        conversation.listeners += [self.models.on_event, self.prefix.on_event]

    async def chat(self, prompt: Prompt, text: str | None = None, *, run_commands: bool = False) -> Outcome:
        """Send a prompt to the model, with `text` in place of what was typed and, if asked, its !`commands` run."""
        self.titles.name_after(prompt.text)
        if not prompt.blocks:  # a resumed run belongs to the prompt that paused, so one /undo takes back all of it
            return await self.run("", [])
        self.workspace.begin_prompt(prompt.text)
        if text and run_commands and (text := await self._with_command_output(text)) is None:
            self.conversation.keep_from_model(prompt)
            return Success("rejected")
        try:
            messages = await self.opening_messages(prompt.blocks, text)
        except PromptTooLong as error:  # the front end still has the text, and a reopened session gets it too
            self.conversation.keep_for_replay(MessageEnd(Aside("user", prompt.text, id=prompt.id)))
            self.conversation.keep_for_replay(Notice(str(error), "error"))
            raise
        return await self.run(text or prompt.text, messages)

    async def read_disk(self) -> None:
        """Read the secret files and the instructions anew, in one trip to a thread."""

        def read() -> list[str]:
            self.conversation.masking.learn_files(near_only=not self.extensions.shell_hooks)  # a hook may read at once
            return self.extensions.reload_instructions()

        self.conversation.warn(*await in_thread(read))

    async def opening_messages(self, blocks: list[Json], text: str | None = None) -> list[Message]:
        """All that is due to the model, with the prompt last. The caller must run them before it awaits anything."""
        await self.prefix.prepare()
        message = await self.user_message(blocks, text)
        if current := self.session.inbox.current:
            message = replace(message, id=current.id)
        cancelled = await self.session.inbox.take_cancelled(lambda each: self._steering_message(each, CANCELLED_MARK))
        return [*self.conversation.take_notes(), *cancelled, message]

    async def run(self, request: str, messages: Sequence[Message], plan_review: Hooks | None = None) -> Outcome:
        """One run of the loop on the session's own context."""
        conversation = self.conversation
        self.request, self._follows_plan = request, bool(plan_review)
        if self.prefix.offered is None:
            await self.prefix.prepare()
        policies, permit = self._policies(plan_review), self.workspace.permissions.for_run()
        run = self.models.new_run(conversation.context, policies, emit=conversation.emit, permit=permit)
        outcome = await run_loop(run, messages)
        await _withdraw_if_refused(run, outcome)
        if isinstance(outcome, ToolLoopLimit) and not self.models.costs.is_stopped:
            conversation.record(Notice(outcome.reason, "warning"))
        return outcome

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if not (run.last_turn or self._follows_plan):
            return ()
        limit = 1 if self.session.settings.steering == "one-at-a-time" else None
        return await self.session.inbox.take_steering(self._steering_message, limit)

    def _policies(self, plan_review: Hooks | None) -> list[Hooks | None]:
        """In the order in which their hooks are asked. A plan's review goes before the other gates."""
        session, conversation, workspace, extensions = self.session, self.conversation, self.workspace, self.extensions
        settings = session.settings
        workspace.checks = Verification()
        extended = extensions.policies()
        readers = [workspace.checks, *(each for each in extended if isinstance(each, EditErrors))]
        gates = partial(finalization_gates, settings.gates, workspace, workspace.checks, conversation)
        judge = self.models.judge
        critic = judge if settings.critic_model else None
        return [
            _Rejections(conversation),
            Pickers(session, self.models),
            workspace.permissions,
            JobNotices(workspace.commands, workspace.checks.after_tool_call),
            ObservedChanges(workspace.files, workspace.loaded_history, readers),
            OutsideChanges(workspace.files),
            self.models.compactor,
            RunningJobs(workspace.commands.jobs),
            *guards(settings.guards, workspace.roots, settings.max_turns, lambda: workspace.undoer),
            self.prefix,
            plan_review,
            *extended,
            Finalization([extensions.shell_hooks], settings.max_turns) if extensions.shell_hooks else None,
            *gates(max_turns=settings.max_turns, critic=critic, goal_judge=judge, code_review=settings.code_review),
            self,
        ]

    async def user_message(self, blocks: list[Json], text: str | None = None) -> UserMessage:
        """The blocks with their mentions expanded, and with `text` in place of their own. Raises BadInput."""
        await self.conversation.masking.admit(blocks)
        given = blocks
        if text is not None:
            given = [{"type": "text", "text": text}, *(block for block in blocks if block["type"] != "text")]
        room = min(int(self.models.window() * _MENTIONS_SHARE) * BYTES_PER_TOKEN, MAX_TOTAL_BYTES)
        judge = hooks.may_mention if (hooks := self.extensions.shell_hooks) else None
        content = await user_content(given, self.workspace.files, self.workspace.policy.may_mention, judge, room)
        message = UserMessage(content, as_sent=tuple(blocks))
        await self.models.require_room(message.text)
        return message

    async def text_for_hooks(self, prompt: Prompt) -> str:
        """What was typed, and then the attachments as the model would get them."""
        attached = prompt.attachments
        return f"{prompt.text}\n{(await self.user_message(attached)).text}" if attached else prompt.text

    async def _with_command_output(self, text: str) -> str | None:
        """Each command is a call of `bash`, judged and shown like the model's. None if the user rejects one."""

        async def show(event: LoopEvent) -> None:
            self.conversation.show(event)

        outputs = {}
        for command in dict.fromkeys(INLINE_COMMAND.findall(text)):
            await self.prefix.prepare()
            policies = self.extensions.subagent_policies({})
            permit = never_pausing(self.workspace.permissions.for_run())
            run = self.models.new_run(self.conversation.context, policies, emit=show, permit=permit)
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

    async def _steering_message(self, prompt: Prompt, *before: Json) -> UserMessage | None:
        if prompt.command or not prompt.blocks:
            return None
        hooks = self.extensions.shell_hooks
        try:
            if (notes := await hooks.notes_for_prompt(await self.text_for_hooks(prompt)) if hooks else []) is None:
                return None
            message = await self.user_message([*before, *prompt.blocks])
            return replace(message, content=(*message.content, *(note.content[0] for note in notes)), id=prompt.id)
        except BadInput as error:  # a waiting one is refused when it reaches the front of the queue
            if before and isinstance(error, PromptTooLong):  # a cancelled one never gets there
                self.conversation.keep_from_model(prompt)
            return None


class Pickers(Hooks):
    """Applies the user's model and thinking level only when they change, so that another policy's swap stays."""

    def __init__(self, session: SessionBase, models: Models) -> None:
        self._session, self._models = session, models
        self._applied = NextTurn(model=session.model, thinking=session.thinking)

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        await self.transform_context(run, run.context)  # early, so that compaction goes by the new model's window

    async def transform_context(self, run: Run, context: Context) -> Context:
        if (chosen := NextTurn(model=self._session.model, thinking=self._session.thinking)) != self._applied:
            self._applied = chosen
            self._models.preload(self._session.model)
            await apply_next_turn(run, chosen)
        return context


class _Rejections(Hooks):
    """Brings in the user's no to the call at which the run paused, and to hunks while it runs.

    The first is no approver's answer, since a wider mode or a new grant may mean that nobody is asked.
    """

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        prompt = conversation.session.inbox.current
        self._call_id, self._ends_run = prompt.rejection if prompt and prompt.rejection else ("", False)

    async def transform_context(self, run: Run, context: Context) -> Context:
        for note in self._conversation.take_notes("review"):  # just before a request, so it never causes one
            await run.add(note)
        return context

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.id == self._call_id:
            return ToolResult.of(prompt_text("permissions/rejected"), "rejected")
        return ToolResult.of(prompt_text("permissions/after_rejection"), "skipped") if self._ends_run else None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return Stop(Success("rejected")) if self._ends_run else None


def never_pausing(permit: Permit, invocation: Invocation | None = None) -> Permit:
    """For calls that are not in the stored context, and so cannot be resumed. The call's clock stops meanwhile."""

    async def ask(call: ToolCall, proposal: Proposal) -> Decision:
        with invocation.waiting_for_person() if invocation else nullcontext():
            decision = await permit(call, proposal)
        return Deny(prompt_text("subagents/nobody_to_ask")) if isinstance(decision, Defer) else decision

    return ask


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
