"""Code review outside the loop: on request by a sub-agent, and in the background after a prompt."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path

from acp_agent.changes.record import CheckpointError
from acp_agent.gates.judge import JudgeError
from acp_agent.gates.review import Review, review_changes, review_note
from acp_agent.gates.settings import GateSettings
from acp_agent.git.changes import RepositoryChanges, UnknownRevision, repository_changes
from acp_agent.git.runner import Git, GitError
from acp_agent.loop.events import Notice
from acp_agent.loop.messages import UserMessage
from acp_agent.loop.model import Complete
from acp_agent.loop.proposals import FileChange
from acp_agent.prompts import prompt
from acp_agent.session.inbox import Prompt
from acp_agent.session.runner import Runner
from acp_agent.session.subagents import Subagent
from acp_agent.shortening import as_many_as_fit
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.process.programs import find_program

_LIKE_A_REVISION = r"\w\.\.|\.\.\w|[~^/]|@\{|^-|^#?\d+$|^v?\d+\.\d|^HEAD|^(?=.*\d)[0-9a-f]{7,40}$"
_KIND = r"^(commit|range|branch)\s+(?=\S)"  # as in `/code-review branch topic`
_USAGE = "Use `/code-review [COMMIT | A..B | BRANCH] [what to look for]`."
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_MAX_NAMES = 400  # characters


async def code_review(runner: Runner, typed: Prompt, words: str) -> str:
    settings, roots = runner.session.settings, runner.workspace.roots
    titles = iter(("Review the changes", "Verify the findings"))

    async def ask_subagent(system: str, text: str) -> str:
        role = f"{system}\n\n{prompt('gates/review_tools')}"
        reviewer = Subagent(runner, next(titles), role, UserMessage.of(text), model=settings.critic_model)
        await reviewer.run_on_card(lambda _: "Done.")
        if not reviewer.is_whole:
            raise JudgeError(reviewer.result.text)
        return reviewer.text

    await runner.prefix.prepare()
    edited = set()
    with suppress(CheckpointError):
        edited = {step.real for step in await runner.workspace.undoer.diff(whole_session=True)}
    try:
        found, changes, focus = await in_thread(_subject, runner, words, edited)
        description = found.description + (" in this folder" if runner.extensions.folders.root != roots.cwd else "")
        request = f"Review {description}." + (f" Look above all for this: {focus}" if focus else "")
        # The user watches this review and can cancel it, so only the sub-agent's turn limit bounds it.
        review = await _review(runner, ask_subagent, changes, request, replace(settings.gates, review_seconds=inf))
    except (GitError, JudgeError) as error:
        usage = f" {_USAGE}" if isinstance(error, UnknownRevision) else ""
        return f"Cannot review the changes: {str(error).rstrip('.')}.{usage}"
    if review.files:  # it names the focus, since a mistyped branch would have been taken for one
        answer = f"Reviewed {description}{focus and f', with the focus “{focus}”'}.\n\n{review.report}"
    else:
        reason = " Only lockfiles, generated or binary files, likely secrets or denied files have changed."
        answer = f"There is nothing to review in {description}.{reason if changes else ''}"
    if names := as_many_as_fit(list(map(roots.display, found.filtered)), _MAX_NAMES):
        why = "git stores them through a filter and they may be unchanged"
        answer += f"\n\nLeft out, because {why}: {names}. Stage a changed one to have it reviewed."
    return answer


def _subject(runner: Runner, words: str, edited: set[Path]) -> tuple[RepositoryChanges, list[FileChange], str]:
    """What git found, the same as text, and the focus. The first word is a revision if git knows it. It blocks."""
    from acp_agent.changes.text import ChangeRenderer  # the undo package loads on first use

    roots, environ = runner.workspace.roots, runner.workspace.keyless_environ
    env = {name: value for name, value in environ.items() if name not in _REPOSITORY_VARIABLES}
    git = Git(find_program("git", environ, roots), roots.cwd, env)
    renderer = ChangeRenderer()

    def read(revision: str | None, focus: str) -> tuple[RepositoryChanges, list[FileChange], str]:
        found = repository_changes(git, revision, edited)
        changes = (renderer.change(*file) for file in found.files)
        return found, [each for each in changes if each.old != each.new], focus

    if not words:
        return read(None, "")
    first, *rest = re.sub(_KIND, "", words).split(maxsplit=1)
    first = first.rstrip(",:").strip("`'\"")
    try:
        return read(first, "".join(rest))
    except UnknownRevision as unknown:
        if re.search(_LIKE_A_REVISION, first) and not os.path.lexists(roots.resolve(first)):
            raise
        found, changes, focus = read(None, words)
        if not changes:
            raise UnknownRevision(f"{str(unknown).rstrip('.')}, and nothing is uncommitted") from None
        return found, changes, focus


async def advise(runner: Runner, request: str) -> None:
    """Review what the prompt has changed, and tell the user."""
    judge, settings = runner.models.judge, runner.session.settings.gates
    try:
        review = await _review(runner, judge, await runner.workspace.prompt_changes(), request, settings)
        if review.findings:
            runner.conversation.say(review.report)
        elif review.files:
            runner.conversation.record(Notice(review.report))
    except JudgeError as error:
        runner.conversation.warn(f"The code review was skipped: {error}")


async def _review(
    runner: Runner, judge: Complete, changes: Sequence[FileChange], request: str, settings: GateSettings
) -> Review:
    """The model reads the findings before the next prompt."""
    visible = await runner.models.visible([UserMessage.of(request)])
    request = "\n\n".join(message.text for message in visible if isinstance(message, UserMessage))
    changes = runner.workspace.fit_for_review(changes)
    review = await review_changes(judge, changes, request, roots=runner.workspace.roots, settings=settings)
    if review.findings:
        runner.conversation.leave_note(review_note(review))
    return review
