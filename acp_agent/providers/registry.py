"""The models that a session can use: their keys, limits and prices, and the function that streams from them.

This module is loaded before `session/new` is answered, so the code that sends requests is imported on first use.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import anyio

from acp_agent.providers.catalogue import ModelInfo, describe, models_of
from acp_agent.providers.presets import PRESETS, Provider, resolve
from acp_agent.providers.settings import ProviderSettings, RetrySettings, ThinkingBudgets
from acp_agent.spelling import did_you_mean

if TYPE_CHECKING:
    from acp_agent.loop.messages import Json, Usage
    from acp_agent.loop.model import ModelRequest, StreamEvent, StreamFunction
    from acp_agent.providers.client import ProviderClient

KEY_OVERRIDE = "ACP_AGENT_API_KEY"
URL_OVERRIDE = "ACP_AGENT_BASE_URL"
MAX_LISTED_CHOICES = 50  # a router lists hundreds of models

# The wire formats of each cloud platform, and how to sign in to it.
_CLOUDS = {
    "aws": (("anthropic", "responses", "chat"), "Run `aws login` or set AWS_PROFILE"),
    "azure": (("anthropic", "responses", "chat"), "Run `az login`"),
    "google": (("anthropic", "gemini"), "Run `gcloud auth application-default login`"),
}
_NO_SETTINGS = ProviderSettings()

_log = logging.getLogger(__name__)


def provider_of(model: str) -> str:
    return model.partition("/")[0]


class Providers:
    def __init__(
        self,
        custom: Mapping[str, ProviderSettings],
        *,
        environ: Mapping[str, str],
        stored_key: Callable[[str], str | None] = lambda _: None,
        model: str | None = None,
        budgets: ThinkingBudgets | None = None,
        retry: RetrySettings | None = None,
        long_cache: bool = False,
    ) -> None:
        self._environ = environ
        self._stored_key = stored_key
        self._retry = retry or RetrySettings()
        self._plugins: dict[str, StreamFunction] = {}
        self._clients: dict[str, ProviderClient] = {}
        self._prices: dict[str, Callable[[Usage], float | None]] = {}  # by model
        self._refused_keys: set[str] = set()
        self.configured: dict[str, Provider] = {}
        for name in (*PRESETS, *custom):
            provider = resolve(name, custom.get(name, _NO_SETTINGS), environ, long_cache)
            self.configured[name] = provider._replace(budgets=budgets or provider.budgets)
        self._starting_provider = ""  # the overrides belong to it, so they have no part in choosing it
        defaults = (models[0] for name in self.configured if (models := self.models(name)) and self.api_key(name))
        self.starting_model = model or next(defaults, None)
        self._starting_provider = name = provider_of(self.starting_model or "")
        if name in self.configured and (url := environ.get(URL_OVERRIDE, "").strip()):
            self.configured[name] = self.configured[name]._replace(base_url=url)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple({**self.configured, **self._plugins})

    def register(self, name: str, stream: StreamFunction) -> None:
        """Serve the models `name/...` with this function. It gets retries and the idle timeout."""
        self._plugins[name] = stream

    def check(self, model: str) -> None:
        """Raise ValueError, with advice, if no request could be sent to this model."""
        name, _, rest = model.partition("/")
        if not name or not rest.strip():
            raise ValueError(f"The model {model!r} is not of the form provider/model, such as ollama/qwen3.")
        if name in self._plugins:
            return
        if (provider := self.configured.get(name)) is None:
            advice = f"Use one of {', '.join(self.names)}, or add [providers.{name}] to config.toml."
            raise ValueError(f"There is no provider {name!r}.{did_you_mean(name, self.names, least=0.6)} {advice}")
        table = f"under [providers.{name}] in config.toml"
        for setting, variables in provider.location_variables.items() if provider.cloud else ():
            # A base URL stands in for an Azure resource.
            if not provider.location[setting] and not (setting == "resource" and provider.base_url):
                advice = f"Set {variables[0]}, or {setting} {table}, or run `acp-agent setup`."
                raise ValueError(f"{name} needs a {setting}. {advice}")
        if provider.cloud and provider.api not in _CLOUDS[provider.cloud][0]:
            raise ValueError(f'{name} has no "{provider.api}" API. Remove api {table}.')
        if not provider.base_url.startswith(("http://", "https://")):
            advice = f"Set {URL_OVERRIDE}, or base_url {table}."
            raise ValueError(f"{name} needs a URL that starts with http:// or https://. {advice}")

    # Keys

    @property
    def key_variables(self) -> frozenset[str]:
        """Every variable that may hold a model key."""
        providers = (*PRESETS.values(), *self.configured.values())
        usual = frozenset((KEY_OVERRIDE, "OPENAI_ADMIN_KEY", "AZURE_OPENAI_AD_TOKEN"))
        return usual.union(*(provider.key_variables for provider in providers))

    def environment_keys(self, name: str) -> dict[str, str]:
        """This provider's keys in the environment, by their variables, in the order in which they are tried."""
        own = self.configured[name].key_variables
        variables = (KEY_OVERRIDE, *own) if name == self._starting_provider else own
        return {variable: key for variable in variables if (key := self._environ.get(variable, "").strip())}

    def api_key(self, name: str) -> str | None:
        """If a key was rejected, the next source is tried, so `acp-agent setup` fixes a bad key without a restart."""
        if name not in self.configured:
            return None
        keys = list(self.environment_keys(name).values())
        if self._refused_keys.issuperset(keys) and (stored := (self._stored_key(name) or "").strip()):
            keys.append(stored)
        return next((key for key in keys if key not in self._refused_keys), keys[-1] if keys else None)

    def missing_key(self, model: str) -> str | None:
        """A message for the user if this model needs a key and has none."""
        name = provider_of(model)
        provider = self.configured.get(name)
        if name in self._plugins or provider is None or not provider.needs_key or self.api_key(name):
            return None
        return f"There is no API key for {name}. {self._key_advice(name, None)}"

    def _key_advice(self, name: str, key: str | None) -> str:
        """Names the variable that `key` came from, or else the usual one."""
        provider = self.configured[name]
        if provider.cloud and not key:
            return ", or set ".join((_CLOUDS[provider.cloud][1], *provider.key_variables)) + "."
        sources = [variable for variable, value in self.environment_keys(name).items() if value == key]
        variable = (*sources, *provider.key_variables, f"key_env under [providers.{name}]")[0]
        return f"Set {variable}, or run `acp-agent setup`."

    # Models

    def models(self, name: str) -> list[str]:
        """The user's own models of this provider, then the catalogue's. The first is its default."""
        own = self.configured[name].own
        return [*(f"{name}/{model}" for model in (*own.models, *own.deployments)), *models_of(name)]

    def info(self, model: str) -> ModelInfo:
        """The catalogue's facts, corrected by what the provider has said, and then by the user's settings."""
        name, _, rest = model.partition("/")
        if (provider := self.configured.get(name)) is None:
            return describe(model, "chat")
        own, client = provider.own, self._clients.get(name)
        real = f"{name}/{own.deployments.get(rest, rest)}"
        info = (client and client.listed.get(real)) or describe(real, provider.api)
        if real != model:
            info = info._replace(id=model, name=model)
        if client and (page := client.model_pages.get(model)):
            info = info._replace(**page)
        if own is not _NO_SETTINGS:
            window, max_output = own.context_window or info.window, own.max_output or info.max_output
            images = info.images if own.images is None else own.images
            window_is = "known" if own.context_window else info.window_is
            info = info._replace(window=window, window_is=window_is, max_output=max_output, images=images)
        if client and (loaded := client.loaded_windows.get(model)):  # the server drops what is beyond it
            info = info._replace(window=min(loaded, own.context_window or loaded), window_is="loaded")
        return info

    def choices(self) -> list[ModelInfo]:
        """The starting model, then the models of each provider that is in use, set up or has a key."""
        models = [self.starting_model] if self.starting_model else []
        for name in self.configured:
            if (known := self.models(name)) and not self.missing_key(known[0]):
                models += known
            if name in self._clients and len(self._clients[name].listed) <= MAX_LISTED_CHOICES:
                models += self._clients[name].listed
        return [self.info(model) for model in dict.fromkeys(models)]

    def accepts_schema(self, model: str, schema: Json) -> bool:
        """False for a tool's schema that cannot be put in a form that providers take."""
        from acp_agent.providers.schemas import adapt

        provider = self.configured.get(provider_of(model))
        return provider is None or adapt(schema, provider.api) is not None

    async def cost(self, model: str, usage: Usage) -> float | None:
        """In US dollars. None if the price is unknown."""
        name, _, rest = model.partition("/")
        if (provider := self.configured.get(name)) is None:
            return None
        real = provider.own.deployments.get(rest, rest)
        if own := provider.own.prices.get(rest) or provider.own.prices.get(real):
            read = own.input if own.cache_read is None else own.cache_read
            write = own.input if own.cache_write is None else own.cache_write
            uncached = max(0, usage.input - usage.cache_read - usage.cache_write)
            cached = usage.cache_read * read + usage.cache_write * write
            return (uncached * own.input + cached + usage.output * own.output) / 1e6
        # The price list knows a provider of the user's own by its URL, but never a local server.
        is_hosted = provider.base_url.startswith("https://") and "@" not in provider.base_url
        if name in self._plugins or not (provider.prices or is_hosted):
            return None
        if model not in self._prices:
            self._prices[model] = await anyio.to_thread.run_sync(_look_up_price, provider, real, abandon_on_cancel=True)
        return self._prices[model](usage)

    async def load_prices(self, model: str) -> None:
        from acp_agent.loop.messages import Usage

        if (provider := self.configured.get(provider_of(model))) and not provider.quirks.states_cost:
            await self.cost(model, Usage())

    # Requests

    async def warm(self, model: str, *, with_sdk: bool = False) -> None:
        """Load what a request to this model needs. Errors are only logged, as that request will report them."""
        try:
            if (name := provider_of(model)) not in self._plugins:
                connection = (await self._client(model)).connection
                if with_sdk or connection.needs_sdk(self.api_key(name)):
                    await connection.load_sdk()
        except Exception as error:
            _log.info("Could not prepare %s: %s", model, error)

    async def refresh(self, model: str) -> None:
        """Fetch context windows and capabilities from this model's provider."""
        try:
            if (name := provider_of(model)) not in self._plugins and not self.missing_key(model):
                await (await self._client(model)).refresh(model, self.api_key(name))
        except Exception as error:
            _log.info("No model list for %s: %s", model, type(error).__name__)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        from acp_agent.loop.model import ModelError
        from acp_agent.providers.retry import IdleBudget, with_idle_timeout, with_retries

        name = provider_of(request.model)
        key = request.options.api_key or self.api_key(name)
        idle = IdleBudget(request.model if name in self._plugins else name, self._retry.idle_timeout)
        try:
            if name in self._plugins:
                attempt = partial(with_idle_timeout, self._plugins[name], idle)
            else:
                attempt = partial((await self._client(request.model)).stream, self.info, key, idle)
        except ValueError as error:
            raise ModelError("other", str(error)) from None
        if not key and (advice := self.missing_key(request.model)):
            raise ModelError("auth", advice)
        try:
            async with aclosing(with_retries(attempt, self._retry, request)) as events:
                async for event in events:
                    yield event
        except ModelError as error:
            if error.kind != "auth" or name in self._plugins:
                raise
            if key:
                self._refused_keys.add(key)
            raise ModelError("auth", f"{error} {self._key_advice(name, key)}") from None

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            for client in list(self._clients.values()):
                await client.aclose()

    async def _client(self, model: str) -> ProviderClient:
        """Raises ValueError as `check` does."""
        self.check(model)
        if (name := provider_of(model)) not in self._clients:
            module = await anyio.to_thread.run_sync(import_module, "acp_agent.providers.client", abandon_on_cancel=True)
            client = module.ProviderClient(name, self.configured[name])
            self._clients.setdefault(name, client)  # another task may have been quicker
        return self._clients[name]


def _look_up_price(provider: Provider, model: str) -> Callable[[Usage], float | None]:
    from acp_agent.providers.prices import PublishedPrice

    return PublishedPrice(provider, model).cost
