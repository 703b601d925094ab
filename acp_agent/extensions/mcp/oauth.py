"""OAuth sign-in to one server, on the SDK's client, which also refreshes tokens and sends them to no other server."""

import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from mcp.client import oauth

from acp_agent.extensions.mcp.settings import McpServerSettings, OAuthSettings
from acp_agent.http_client import new_client

SIGN_IN_SECONDS = 300


class SignInError(Exception):
    """The message says why signing in or out failed."""


class _Steps(oauth.OAuthSteps):
    def __init__(self, settings: OAuthSettings) -> None:
        self._settings = settings
        self.url = ""  # the SDK offers only a local address that redirects here, and users should see the real one

    async def get_client(
        self, ctx: oauth.StepContext, discovery: oauth.Discovery, scopes: Sequence[str], /
    ) -> oauth.RegisteredClient:
        if not self._settings.client_id:
            return await super().get_client(ctx, discovery, scopes)
        issuer, secret = discovery.authorization_server.issuer, self._settings.client_secret or None
        return oauth.RegisteredClient(issuer=issuer, client_id=self._settings.client_id, client_secret=secret)

    async def start_authorization(self, *arguments: Any, **params: str | None) -> oauth.PendingAuthorization:
        pending = await super().start_authorization(*arguments, **params)
        self.url = pending.url
        return pending


class _TokenStore(oauth.FileOAuthStore):
    """Writes nothing before the first sign-in, so a server that needs none works with a read-only settings folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, encryption_key=None)
        self.folder = folder

    async def get(self, key: oauth.StoreKey) -> str | None:
        return await super().get(key) if os.path.isdir(self.folder) else None


class OAuthAccount:
    """The user's tokens for one server. They are kept by its URL, in a private file beside the model keys."""

    def __init__(self, server: McpServerSettings, config_dir: Path) -> None:
        self._server = server
        self._steps = _Steps(server.oauth)
        store = _TokenStore(config_dir / "mcp-tokens")
        self._new_app = partial(oauth.OAuthApp, "acp-agent", store=store, steps=self._steps)
        self._challenge: oauth.Challenge | None = None  # names the scopes that the server last asked for

    @cached_property
    def auth(self) -> oauth.UserAuth:
        """Raises SignInError if the URL or the scopes are malformed."""
        url, port = self._server.url, self._server.oauth.callback_port
        scopes = " ".join(self._server.oauth.scopes).split() or None
        redirect = f"http://localhost:{port}/callback" if port else None
        try:
            settings = oauth.ServerSettings(scopes=scopes, redirect_uri=redirect, allow_fixed_redirect_uri=bool(port))
            app = self._new_app(server_settings={url: settings}, http_client_factory=new_client)
            return app.auth(url, user_id="local")
        except oauth.OAuthError as error:
            raise SignInError("its `url` is not a valid http or https URL") from error
        except ValueError as error:
            raise SignInError(f"its `oauth` settings are not valid ({error})") from error

    def needs_sign_in(self, error: BaseException) -> bool:
        """Whether a request failed for want of one."""
        for cause in causes(error):
            if isinstance(cause, oauth.AuthorizationRequiredError):
                self._challenge = cause.challenge or self._challenge
                return True
        return False

    async def token(self) -> str | None:
        try:
            tokens = await self.auth.get_tokens()
        except oauth.OAuthError:
            return None
        return tokens.access_token if tokens else None

    async def sign_in(self, open_url: Callable[[str], Awaitable[bool]]) -> None:
        """`open_url` shows the sign-in page, and returns False if the user declined. Raises SignInError."""

        async def open_page(_: str) -> None:
            if not await open_url(self._steps.url):
                raise oauth.OAuthError("it was declined")

        try:
            await oauth.authorize_in_browser(self.auth, self._challenge, open_url=open_page, timeout=SIGN_IN_SECONDS)
        except oauth.PreRegistrationRequiredError as error:
            advice = "Register one with the redirect URL http://localhost:PORT/callback"
            advice += ", then set the server's `oauth.client_id` and `oauth.callback_port`"
            raise SignInError(f"{error.issuer} accepts only registered applications. {advice}") from error
        except oauth.OAuthError as error:
            if error.reason == "insecure_server_url":
                raise SignInError("tokens are sent only over https, or to this machine") from error
            raise SignInError(": ".join(str(cause).rstrip(".") for cause in islice(causes(error), 2))) from error

    async def sign_out(self) -> str:
        """Returns what happened, for the user. Raises SignInError."""
        try:
            was_signed_in = await self.auth.get_tokens() is not None
            is_revoked = await self.auth.delete_tokens()
        except oauth.OAuthError as error:
            raise SignInError(str(error).rstrip(".")) from error
        if not was_signed_in:
            return "You were not signed in."
        return "Signed out." if is_revoked else "Signed out. The tokens are deleted here, but were not revoked."


def refresh_outage(error: BaseException) -> str:
    """Empty unless that is why a request failed. The MCP server itself only answered that the token had expired."""
    for cause in causes(error):
        if isinstance(cause, oauth.OAuthUnavailableError):
            why = str(cause).rstrip(".")
            return f"its sign-in service is unavailable ({why}). You are still signed in, so try again later"
    return ""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and what it wraps."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from causes(inner)
    elif error:
        yield error
        yield from causes(error.__cause__)
