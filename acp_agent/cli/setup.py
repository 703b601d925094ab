"""`acp-agent setup`: picks a provider and a model, takes a key, tries them, offers a mode, and stores it all."""

import os
import re
import sys
import tomllib
from argparse import Namespace
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import tomlkit
from tomlkit.exceptions import TOMLKitError

from acp_agent.cli.exit_status import Exit, ending_of_error
from acp_agent.cli.keyboard import JsonKeyboard, Keyboard
from acp_agent.cli.screen import Screen
from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import load_config, read_settings_text
from acp_agent.config.settings import Settings
from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.messages import UserMessage
from acp_agent.loop.model import ModelError
from acp_agent.loop.reply import stream_reply
from acp_agent.permissions.settings import MODES
from acp_agent.providers.registry import KEY_OVERRIDE, URL_OVERRIDE, Providers, provider_of
from acp_agent.providers.settings import LOCATION_PATTERN, ProviderSettings, RetrySettings
from acp_agent.session.base import BadInput
from acp_agent.workspace.files.disk import write_atomically
from acp_agent.workspace.text.document import Document

TRIAL_SECONDS = 120  # a local server may have to load the model first
_MODEL_VARIABLE = "ACP_AGENT_MODEL"
_PLATFORMS = {"aws": "Amazon Bedrock", "google": "Google Vertex AI", "azure": "Microsoft Azure"}
_AFTER_A_FAILURE = (
    ("again", "start over"),
    ("save", "keep these choices anyway"),
    ("quit", "save nothing"),
    ("retry", "try the same choices once more"),
)


class _Choice:
    """A provider as it is set up now, and what the user changes about it."""

    def __init__(self, name: str, settings: Settings, keys: Mapping[str, str]) -> None:
        self.name = name
        self.model = f"{name}/any"  # until one is chosen, only the provider matters
        self.key = ""  # empty keeps the current one
        self.table: dict[str, Any] = {}  # what to set under [providers.NAME]
        self._custom = settings.providers
        self._keys = keys
        self.environ = dict(os.environ)
        if provider_of(os.environ.get(_MODEL_VARIABLE) or name) != name:  # these are meant for another provider
            self.environ |= {URL_OVERRIDE: "", KEY_OVERRIDE: ""}
        current = trial_providers(self._custom, self.environ, keys, self.model)
        self.provider = current.configured[name]
        self.key_variables = list(current.environment_keys(name))

    def providers(self) -> Providers:
        """With the changes applied. A key or URL that was just typed overrides all others."""
        own = replace(self._custom.get(self.name, ProviderSettings()), **self.table)
        environ = self.environ | ({URL_OVERRIDE: ""} if "base_url" in self.table else {})
        environ |= {KEY_OVERRIDE: self.key} if self.key else {}
        return trial_providers({**self._custom, self.name: own}, environ, self._keys, self.model)


def perform(arguments: Namespace) -> Exit:
    return _Setup(arguments).perform()


class _Setup:
    def __init__(self, arguments: Namespace) -> None:
        self._given_model: str | None = arguments.model
        self._given_url: str | None = arguments.url
        self._home = Home(os.environ)
        self._settings = load_config(self._home, None, os.environ).settings
        self._keys = self._home.stored_keys()
        self._screen = Screen(sys.stdout)
        self._keyboard = JsonKeyboard(self._screen) if arguments.json else Keyboard(self._screen)

    def perform(self) -> Exit:
        choice = self._choose()
        while error := self._try(choice):
            next_step = self._keyboard.pick("next step", _AFTER_A_FAILURE) if self._keyboard.has_person else "quit"
            if next_step == "quit":
                self._screen.line("Nothing was saved.")
                return ending_of_error(error).code
            if next_step == "save":
                break
            if next_step == "again":
                self._given_model = self._given_url = None
                choice = self._choose()
        self._save(choice, None if self._given_model else self._pick_mode())
        if isinstance(self._keyboard, JsonKeyboard):
            self._keyboard.tell(saved=choice.model)
        else:
            self._screen.line("Next, connect an editor with `acp-agent config zed` (or neovim, vscode, emacs),", "bold")
            self._screen.line('or try `acp-agent run "Explain this project"`.', "bold")
        return Exit.DONE

    def _try(self, choice: _Choice) -> Exception | None:
        self._screen.line(f"Trying {choice.model} ...")
        error = anyio.run(try_model, choice.providers(), choice.model)
        if error:  # without the advice to run this very command
            self._screen.line(re.sub(r" Set \S+, or run `acp-agent setup`\.$", "", str(error)), "red")
        else:
            self._screen.line("It works.", "green")
        return error

    def _choose(self) -> _Choice:
        name, _, model = self._pick_provider().partition("/")
        choice = _Choice(name, self._settings, self._keys)
        for setting, current in choice.provider.location.items():
            question = f"{setting.capitalize()} [{current}]" if current else setting.capitalize()
            choice.table[setting] = self._keyboard.ask(question, partial(_checked_location, setting, current))
        if url := self._ask_url(choice):
            choice.table["base_url"] = url
        choice.key = self._ask_key(choice)
        choice.model = f"{name}/{model.strip() or self._pick_model(choice)}"
        return choice

    def _pick_provider(self) -> str:
        """With `--model`, the whole of that."""
        providers = trial_providers(self._settings.providers, os.environ, self._keys, self._settings.model)
        if self._given_model:
            if provider_of(self._given_model) not in providers.names:
                raise BadInput(f"--model takes PROVIDER/MODEL, where PROVIDER is one of {', '.join(providers.names)}.")
            return self._given_model
        current = provider_of(providers.starting_model or "")
        options = [(name, _describe(providers, name)) for name in providers.configured]
        self._screen.line("Who serves your model?", "bold")
        return self._keyboard.pick("provider", sorted(options, key=lambda option: option[0] != current))

    def _ask_url(self, choice: _Choice) -> str | None:
        """None keeps the current one."""
        provider = choice.provider
        if self._given_url:
            return _checked_url(self._given_url)
        if choice.environ.get(URL_OVERRIDE):
            self._screen.line(f"{URL_OVERRIDE} sends requests to {provider.base_url}.")
            return None
        if provider.cloud or (provider.base_url and (provider.needs_key or self._given_model)):
            return None
        question = f"Server URL [{provider.base_url}]" if provider.base_url else "Server URL"
        url = self._keyboard.ask(question, lambda typed: _checked_url(typed or provider.base_url))
        return None if url == provider.base_url else url

    def _ask_key(self, choice: _Choice) -> str:
        if choice.key_variables:
            on_enter = f"; Enter uses {choice.key_variables[0]}"
        elif self._keys.get(choice.name):
            on_enter = "; Enter keeps the stored one"
        elif choice.provider.cloud:
            on_enter = "; Enter uses your cloud sign-in"
        else:
            on_enter = "" if choice.provider.needs_key else "; Enter for none"

        def check(typed: str) -> str:
            if not typed and not on_enter:
                raise BadInput(f"{choice.name} needs a key.")
            if not re.fullmatch(r"[!-~]*", typed):
                raise BadInput("A key holds only ASCII, and no spaces. Paste the key alone.")
            return typed.strip("\"'")

        return self._keyboard.ask(f"API key (not shown{on_enter})", check, secret=True)

    def _pick_model(self, choice: _Choice) -> str:
        providers = choice.providers()
        models = providers.models(choice.name) or anyio.run(_served_models, providers, choice.model)
        if choice.provider.cloud:
            self._screen.line("Give the model's id on that platform. On Azure, that is the name of your deployment.")
        elif not models:
            self._screen.line("The server gave no list of models to pick from.", "yellow")
        if self._settings.model and provider_of(self._settings.model) == choice.name:
            models.insert(0, self._settings.model)
        options = {model.partition("/")[2]: f"{providers.info(model).window:,} tokens" for model in models}
        picked = self._keyboard.pick("model", list(options.items()), takes_others=True)
        return picked if picked in options else picked.removeprefix(f"{choice.name}/")

    def _pick_mode(self) -> str | None:
        """None keeps the mode as it is."""
        current = self._settings.mode
        self._screen.line("What may the agent do without asking? You can change this in each session.", "bold")
        modes = dict.fromkeys((current, "ask", "accept-edits", "auto"))
        mode = self._keyboard.pick("mode", [(mode, MODES[mode][1]) for mode in modes])
        if mode == "auto":
            self._screen.line("Where there is no sandbox, commands still ask. `acp-agent doctor` checks yours.")
        return None if mode == current else mode

    def _save(self, choice: _Choice, mode: str | None) -> None:
        if choice.key:
            self._home.store_keys(self._home.stored_keys() | {choice.name: choice.key})
            self._screen.line(f"The key is in {self._home.credentials_file}, which only you can read.")
        save_choice(self._home.config_file, choice.model, choice.table, mode)
        self._screen.line(f"The {'model and the mode are' if mode else 'model is'} set in {self._home.config_file}.")
        saved = {URL_OVERRIDE: choice.table.get("base_url"), _MODEL_VARIABLE: choice.model, "ACP_AGENT_MODE": mode}
        for variable, value in (dict.fromkeys(choice.key_variables, choice.key) | saved).items():
            if value and choice.environ.get(variable, "").strip() not in ("", value):
                self._screen.line(f"{variable} is set, and wins over what was just saved. Unset it.", "yellow")
        if choice.key_variables and not choice.key:
            self._screen.line(f"No key was stored, so your editor must have {choice.key_variables[0]} too.", "yellow")
        if choice.environ.get(URL_OVERRIDE) and not saved[URL_OVERRIDE]:
            self._screen.line(f"No URL was saved, so your editor must have {URL_OVERRIDE} too.", "yellow")


def trial_providers(
    custom: Mapping[str, ProviderSettings], environ: Mapping[str, str], keys: Mapping[str, str], model: str | None
) -> Providers:
    """Without retries, since a person is waiting."""
    return Providers(custom, environ=environ, stored_key=keys.get, model=model, retry=RetrySettings(tries=1))


async def try_model(providers: Providers, model: str) -> ModelError | None:
    """Sends a real request, to see whether the model, the URL and the key work."""
    try:
        with anyio.move_on_after(TRIAL_SECONDS):
            context = Context("Be brief.", [UserMessage.of("Say OK.")])
            await stream_reply(Run(context, model, providers.stream, Hooks()))
            return None
        return ModelError("unavailable", f"There was no answer within {TRIAL_SECONDS} s.")
    except ModelError as error:
        return error
    finally:
        await providers.aclose()


async def _served_models(providers: Providers, model: str) -> list[str]:
    """The other models of this model's provider, by the server's own list."""
    async with aclosing(providers):
        await providers.refresh(model)
    return [info.id for info in providers.choices() if info.id != model and provider_of(info.id) == provider_of(model)]


def _describe(providers: Providers, name: str) -> str:
    provider = providers.configured[name]
    what = provider.base_url or "any server that speaks Chat Completions"
    if provider.cloud:
        models = {"anthropic": "Claude", "gemini": "Gemini"}.get(provider.api, "OpenAI's models")
        what = f"{models} on {_PLATFORMS[provider.cloud]}"
    return f"{what} (has a key)" if providers.api_key(name) else what


def _checked_location(name: str, current: str, typed: str) -> str:
    if not re.fullmatch(LOCATION_PATTERN, typed or current):
        raise BadInput(f"Give the {name}'s name alone, with no URL or spaces.")
    return typed or current


def _checked_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise BadInput("Give a URL such as http://localhost:8000/v1.")
    return url.rstrip("/").removesuffix("/chat/completions")


def save_choice(path: Path, model: str, provider: Mapping[str, str], mode: str | None = None) -> None:
    """Keeps the rest of config.toml as it is. `provider` holds the keys to set in the model's provider's table."""
    values: dict[tuple[str, ...], str] = {("model",): model, **({("mode",): mode} if mode else {})}
    values |= {("providers", provider_of(model), name): value for name, value in provider.items()}
    try:
        is_new = not path.exists()
        document = Document(*read_settings_text(path))
        amended = document.text
        for keys, value in values.items():
            amended = _set(amended, keys, value)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, document.rewritten(amended).encode(), 0o600 if is_new else None)
    except (OSError, ValueError, TypeError, AttributeError, TOMLKitError) as error:
        wanted = ", ".join(f'{".".join(keys)} = "{value}"' for keys, value in values.items())
        raise SetupError(f"Cannot change {path} ({error}). Set {wanted} in it yourself.") from error


def _set(text: str, keys: tuple[str, ...], value: str) -> str:
    """Checked against a second parser, since the file may hold deny rules."""
    for new_table in (dict, tomlkit.inline_table):  # among dotted keys, a header would capture the lines below it
        document, expected = tomlkit.parse(text), tomllib.loads(text)
        written: Any = document
        wanted = expected
        for key in keys[:-1]:
            written = written.setdefault(key, new_table())
            wanted = wanted.setdefault(key, {})
        written[keys[-1]] = wanted[keys[-1]] = value
        if tomllib.loads(amended := tomlkit.dumps(document)) == expected:
            return amended
    raise ValueError("its layout would not survive the change")
