"""Resolves each provider's address and API key from the presets, the settings and the environment."""

from collections.abc import Callable, Mapping

from acp_agent.providers.catalogue import models_of
from acp_agent.providers.presets import PRESETS, Provider
from acp_agent.providers.settings import ProviderSettings

KEY_OVERRIDE = "ACP_AGENT_API_KEY"
URL_OVERRIDE = "ACP_AGENT_BASE_URL"


def provider_of(model: str) -> str:
    return model.partition("/")[0]


class ProviderConfiguration:
    def __init__(
        self,
        custom: Mapping[str, ProviderSettings],
        environ: Mapping[str, str],
        stored_key: Callable[[str], str | None],
        model: str | None,
    ) -> None:
        self._custom = custom
        self._environ = environ
        self._stored_key = stored_key
        self._refused: set[str] = set()
        self._starting_provider = ""
        self.providers = {name: self._resolve(name) for name in (*PRESETS, *custom)}
        self.starting_model = model or self._first_default()
        self._starting_provider = name = provider_of(self.starting_model or "")
        if name in self.providers and (url := environ.get(URL_OVERRIDE, "").strip()):
            self.providers[name] = self.providers[name]._replace(base_url=url)

    def models(self, name: str) -> list[str]:
        """The user's own models of this provider, then the catalogue's. The first is its default."""
        own = self._custom[name].models if name in self._custom else []
        return [*(f"{name}/{model}" for model in own), *models_of(name)]

    def key(self, name: str) -> str | None:
        """If a key was rejected, the next source is tried, so `acp-agent setup` fixes a bad key without a restart."""
        if name not in self.providers:
            return None
        keys = [key for variable in self.key_variables(name) if (key := self._environ.get(variable, "").strip())]
        if self._refused.issuperset(keys) and (stored := (self._stored_key(name) or "").strip()):
            keys.append(stored)
        return next((key for key in keys if key not in self._refused), keys[-1] if keys else None)

    def key_variables(self, name: str) -> tuple[str, ...]:
        own = self.providers[name].key_variables
        return (KEY_OVERRIDE, *own) if name == self._starting_provider else own

    def key_advice(self, name: str, key: str | None = None) -> str:
        """Names the variable that `key` came from, or else the usual one."""
        sources = [each for each in self.key_variables(name) if self._environ.get(each, "").strip() == key]
        variable = (*sources, *self.providers[name].key_variables, f"key_env under [providers.{name}]")[0]
        return f"Set {variable}, or run `acp-agent setup`."

    def note_refused(self, key: str) -> None:
        self._refused.add(key)

    def _first_default(self) -> str | None:
        return next((models[0] for name in self.providers if (models := self.models(name)) and self.key(name)), None)

    def _resolve(self, name: str) -> Provider:
        preset = PRESETS.get(name, Provider("chat", needs_key=False))
        headers = {header: value for header, each in preset.header_variables if (value := self._environ.get(each))}
        url = self._environ.get(preset.url_variable, "").strip() or preset.base_url
        own = self._custom.get(name)
        if own is None:
            return preset._replace(base_url=url, headers=tuple(headers.items()))
        return preset._replace(
            api=own.api or preset.api,
            base_url=own.base_url or url,
            key_variables=(own.key_env,) if own.key_env else preset.key_variables,
            needs_key=preset.needs_key or bool(own.key_env),
            headers=tuple((headers | own.headers).items()),
        )
