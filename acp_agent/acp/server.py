"""The agent's side of ACP: one handler for each method.

The answer to `session/new` waits for this module, so the part of the package that shows a session is imported late.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anyio.abc import TaskGroup

from acp_agent.acp import capabilities, params, rpc
from acp_agent.acp.client_info import REVIEW_CHANGED, ClientInfo, ClientState
from acp_agent.acp.rpc import Handler, Params, RpcConnection, RpcError
from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import load_config
from acp_agent.json_values import table
from acp_agent.providers.registry import provider_of
from acp_agent.session.base import BadInput, Services, SessionSpec
from acp_agent.session.session import NoKey, Session, delete_session, make_providers, require_key
from acp_agent.store.database import BadCursor, StoreError, UnknownSession
from acp_agent.store.sessions import as_title
from acp_agent.store.store import Store

if TYPE_CHECKING:
    from acp_agent.acp.frontend import EditorFrontend
    from acp_agent.acp.review import ReviewMethods
    from acp_agent.loop.outcomes import Outcome

log = logging.getLogger(__name__)

_ERROR_CODES: dict[type[Exception], int] = {
    NoKey: rpc.AUTH_REQUIRED,
    UnknownSession: rpc.NOT_FOUND,
    BadInput: rpc.INVALID_PARAMS,
    BadCursor: rpc.INVALID_PARAMS,
    StoreError: rpc.INTERNAL_ERROR,
    SetupError: rpc.INTERNAL_ERROR,
}
_EMPTY_PROMPT = "Your message was empty, so nothing was sent to the model.\n\n"


class AgentServer:
    def __init__(
        self,
        connection: RpcConnection,
        tasks: TaskGroup,
        home: Home,
        environ: Mapping[str, str],
        on_idle: Callable[[], None],
    ) -> None:
        self._on_idle = on_idle  # called when the last session has closed
        self._connection = connection
        self._tasks = tasks
        self._home = home
        self._environ = environ
        self._client = ClientInfo({})
        self._sessions: dict[str, Session] = {}
        self._reviews: dict[str, ReviewMethods] = {}
        self._awaiting_key: dict[str, SessionSpec] = {}  # sessions that have an id, but are not created yet

    def handlers(self) -> dict[str, Handler]:
        methods: dict[str, Handler] = {
            "initialize": self.initialize,
            "authenticate": self.authenticate,
            "auth/status": self.auth_status,
            "logout": self.logout,
            "session/new": self.new,
            "session/load": partial(self.resume, replay=True),
            "session/resume": self.resume,
            "session/list": self.list,
            "session/close": self.close,
            "session/delete": self.delete,
            "session/prompt": self.prompt,
            "session/cancel": self.cancel,
            "session/set_mode": self.set_mode,
            "session/set_config_option": self.set_config_option,
            "session/set_title": self.set_title,
            "_session/steering": self.steer,
            "_acp-agent/review/list": partial(self.review, "list"),
            "_acp-agent/review/decide": partial(self.review, "decide"),
            "_acp-agent/editor/saved": self.saved,
            "_acp-agent/chat/outline": self.outline,
            "_acp-agent/chat/withdraw": self.withdraw,
            "_acp-agent/chat/retry": self.retry,
            "_acp-agent/chat/may_attach": self.may_attach,
        }
        return {method: partial(_with_error_codes, handler) for method, handler in methods.items()}

    async def initialize(self, given: Params) -> Params:
        if "protocolVersion" not in given:
            raise BadInput("`protocolVersion` is missing.")
        self._client = ClientInfo(given)
        return capabilities.initialize_result(capabilities.auth_methods(self._client, self._environ, self._auth_state))

    async def authenticate(self, given: Params) -> None:
        if params.text(given, "methodId") != capabilities.SETUP_METHOD:
            raise BadInput(f"The only way to sign in is {capabilities.SETUP_METHOD!r}: `acp-agent setup`.")
        self._require_key()

    async def auth_status(self, given: Params) -> Params:
        return {"state": self._auth_state()}

    async def logout(self, given: Params) -> None:
        self._home.store_keys({})

    async def new(self, given: Params) -> Params:
        spec = self._spec(given)
        try:
            session = self._create(spec)
        except NoKey:
            if self._client.can_run_setup:
                raise
            # Other editors never ask again after an error here, so their chat would stay dead after `setup`.
            session_id = os.urandom(16).hex()
            self._awaiting_key[session_id] = spec
            return {"sessionId": session_id}
        await session.store.saved(session.id)
        self._start(session)
        return {"sessionId": session.id, **capabilities.pickers(session)}

    async def resume(self, given: Params, *, replay: bool = False) -> Params:
        session_id, spec = self._session_id(given), self._spec(given)
        store = self._services.store
        info = await store.run(store.get, session_id)
        session = Session.open(self._services, spec, load_config(self._home, spec.cwd, self._environ), info)
        await self._close(session_id)
        self._start(session, announce=False)
        await session.ready()
        if replay:
            await self._frontend(session).replay()
        self._tasks.start_soon(self._announce, session)
        return capabilities.pickers(session)

    async def list(self, given: Params) -> Params:
        cwd = None if given.get("cwd") is None else params.path(given, "cwd")
        store = self._services.store
        page = await store.run(store.list, cwd, params.optional(given, "cursor", str))
        sessions = []
        for info in page.sessions:
            folders = {"cwd": str(info.cwd), "additionalDirectories": list(map(str, info.additional_directories))}
            labels = {"title": info.title or "Untitled", "updatedAt": info.updated_at.isoformat()}
            sessions.append({"sessionId": info.id, **folders, **labels})
        return {"sessions": sessions} | ({"nextCursor": page.next_cursor} if page.next_cursor else {})

    async def close(self, given: Params) -> None:
        await self._close(self._session_id(given))
        if not self._sessions:
            self._on_idle()

    async def delete(self, given: Params) -> None:
        session_id = self._session_id(given)
        await self._close(session_id)
        with suppress(UnknownSession):
            await delete_session(self._services, session_id)

    async def prompt(self, given: Params) -> Params:
        session, blocks = self._session(given), params.blocks(given, "prompt")
        if _is_blank(blocks):
            content = {"type": "text", "text": _EMPTY_PROMPT}
            self._update(session, "agent_message_chunk", content=content, messageId=os.urandom(12).hex())
            return {"stopReason": "end_turn"}
        message_id = params.message_id(table(given, "_meta", "acp-agent"))
        return await _prompt_response(session.prompt(blocks, message_id))

    async def retry(self, given: Params) -> Params:
        session = await self._ready_session(given)
        if not (await session.outline())["prompts"] or session.inbox.busy:
            raise BadInput("There is nothing to retry. Send a message instead.")
        return await _prompt_response(session.prompt([]))

    async def withdraw(self, given: Params) -> Params:
        return {"withdrawn": self._session(given).inbox.withdraw(params.text(given, "messageId"))}

    async def outline(self, given: Params) -> Params:
        return await (await self._ready_session(given)).outline()

    async def may_attach(self, given: Params) -> Params:
        session = await self._ready_session(given)
        return {"allowed": session.may_attach(params.path(given, "path"))}

    async def saved(self, given: Params) -> None:
        """Any of the sessions may be running a command."""
        path, text = params.path(given, "path"), params.optional(given, "text", str)
        for session in self._sessions.values():
            if session.spec.editor:
                session.spec.editor.on_save(path, text)

    async def set_title(self, given: Params) -> Params:
        session_id, store = self._session_id(given), self._services.store
        if not (title := as_title(params.text(given, "title"))):
            raise BadInput("The title is empty.")
        if session_id in self._sessions:
            (await self._ready_session(given)).rename(title)
        else:
            await store.run(store.get, session_id)  # raises if there is no such session
            store.set_title(session_id, title, "user")
        await store.saved(session_id)
        return {"title": title}

    async def steer(self, given: Params) -> Params:
        session, blocks = self._session(given), params.blocks(given, "prompt")
        if _is_blank(blocks):
            raise BadInput("`prompt` is empty.")
        busy = session.inbox.busy
        if not busy and table(given, "_meta", "steering").get("idleBehavior") == "promptRequired":
            return {"outcome": "promptRequired"}
        self._tasks.start_soon(_warn_of_failure, session, session.prompt(blocks))
        return {"outcome": "injected" if busy else "startedNewTurn"}

    async def cancel(self, given: Params) -> None:
        if session := self._sessions.get(params.text(given, "sessionId")):
            session.inbox.cancel()

    async def set_mode(self, given: Params) -> None:
        session = self._session(given)
        session.choose("mode", params.text(given, "modeId"))
        self._show_options(session)
        await session.saved()

    async def set_config_option(self, given: Params) -> Params:
        session, option = self._session(given), params.text(given, "configId")
        model = session.model
        session.choose(option, params.text(given, "value"))
        if session.model != model:
            await session.warn_of_lost_cache()
        if option == "mode":
            self._update(session, "current_mode_update", currentModeId=session.mode)
        await session.saved()
        return {"configOptions": capabilities.config_options(session)}

    async def review(self, method: str, given: Params) -> Params:
        if not self._client.review:
            raise BadInput("This client did not ask for the review in `initialize`.")
        session = await self._ready_session(given)
        from acp_agent.acp.review import ReviewMethods

        if session.id not in self._reviews:
            self._reviews[session.id] = ReviewMethods(session, partial(self._connection.notify, REVIEW_CHANGED))
        return await self._reviews[session.id].answer(method, given)

    @cached_property
    def _services(self) -> Services:
        return Services(self._home, Store(self._home.sessions_file), self._environ)

    def _require_key(self) -> bool:
        """Returns whether one is in use. Editors launch the agent in the project, whose settings may name the model."""
        cwd = None
        with suppress(OSError):
            cwd = Path.cwd()
        config = load_config(self._home, cwd, self._environ)
        providers = make_providers(config, self._home, self._environ)
        return bool(providers.api_key(provider_of(require_key(providers, config.problems))))

    def _auth_state(self) -> str:
        try:
            return "authenticated" if self._require_key() else "not_required"
        except (NoKey, SetupError) as error:
            return "unauthenticated" if isinstance(error, NoKey) else "unknown"

    def _spec(self, given: Params) -> SessionSpec:
        editor = ClientState(self._connection) if self._client.editor else None
        return params.session_spec(given)._replace(keeps_review=self._client.review, editor=editor)

    def _session_id(self, given: Params) -> str:
        session_id = params.text(given, "sessionId")
        parent, is_child, _ = session_id.partition("-")  # see `Channel.child`
        if is_child and parent in self._sessions:
            raise BadInput(f"This is a sub-agent's session. Send the request to its parent, {parent}.")
        return session_id

    def _session(self, given: Params) -> Session:
        session_id = self._session_id(given)
        if spec := self._awaiting_key.get(session_id):
            self._start(session := self._create(spec, session_id))
            del self._awaiting_key[session_id]
            self._show_options(session)
        if session_id not in self._sessions:
            advice = f"The session {session_id[:100]!r} is not open. Load it, or start a new one."
            raise RpcError(rpc.NOT_FOUND, advice, {"sessionId": session_id})
        return self._sessions[session_id]

    async def _ready_session(self, given: Params) -> Session:
        await (session := self._session(given)).ready()
        return session

    def _create(self, spec: SessionSpec, session_id: str | None = None) -> Session:
        config = load_config(self._home, spec.cwd, self._environ)
        return Session.create(self._services, spec, config, session_id=session_id)

    async def _announce(self, session: Session) -> None:
        """Runs as a task, and so after the response is queued: Zed drops what comes earlier."""
        with suppress(SetupError):  # the next prompt reports it
            await session.ready()
            session.announce()
            for problem in self._client.problems:
                session.warn(problem)

    def _start(self, session: Session, *, announce: bool = True) -> None:
        self._sessions[session.id] = session
        self._tasks.start_soon(session.serve, partial(self._frontend, session))
        if announce:
            self._tasks.start_soon(self._announce, session)

    def _frontend(self, session: Session) -> EditorFrontend:
        from acp_agent.acp.frontend import EditorFrontend

        return EditorFrontend(self._connection, self._client, session)

    async def _close(self, session_id: str) -> None:
        self._awaiting_key.pop(session_id, None)
        while session := self._sessions.pop(session_id, None):
            self._reviews.pop(session_id, None)
            await session.close()

    def _show_options(self, session: Session) -> None:
        self._update(session, "config_option_update", configOptions=capabilities.config_options(session))

    def _update(self, session: Session, kind: str, **members: Any) -> None:
        update = {"sessionUpdate": kind, **members}
        self._connection.notify("session/update", {"sessionId": session.id, "update": update})


def _is_blank(blocks: Sequence[Params]) -> bool:
    return all(block["type"] == "text" and not block["text"].strip() for block in blocks)


async def _prompt_response(answer: Awaitable[Outcome | None]) -> Params:
    if (outcome := await answer) is None:
        return {"stopReason": "cancelled"}
    from acp_agent.acp.bridge import stop_reason

    return {"stopReason": stop_reason(outcome)}


async def _warn_of_failure(session: Session, answer: Awaitable[Outcome | None]) -> None:
    """A steering message has no response left to carry its failure."""
    try:
        await _prompt_response(answer)
    except Exception as error:
        log.warning("A steering message failed", exc_info=not isinstance(error, RpcError))
        with suppress(SetupError):
            await session.ready()
            session.warn(str(error))


async def _with_error_codes(handler: Handler, given: Params) -> Any:
    try:
        return await handler(given)
    except tuple(_ERROR_CODES) as error:
        code = next(code for kind, code in _ERROR_CODES.items() if isinstance(error, kind))
        data = {"sessionId": given.get("sessionId")} if code == rpc.NOT_FOUND else None
        raise RpcError(code, str(error), data) from error
