"""`acp-agent doctor`: checks what the agent needs, and says what to fix."""

import os
import platform
import subprocess
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import aclosing, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

import anyio

from acp_agent import __version__
from acp_agent.cli.exit_status import Exit
from acp_agent.cli.screen import Screen
from acp_agent.cli.setup import TRIAL_SECONDS, trial_providers, try_model
from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import Config, load_config
from acp_agent.config.logs import open_log
from acp_agent.config.misspellings import misspelt_names
from acp_agent.config.settings import Settings
from acp_agent.extensions.agents import find_agents
from acp_agent.extensions.commands import find_commands, find_skills
from acp_agent.extensions.folders import ExtensionFolders, Unused
from acp_agent.extensions.hooks.sources import find_hooks
from acp_agent.extensions.instructions import Instructions, load_instructions, read_folder
from acp_agent.extensions.lsp.catalogue import SUGGESTED_SERVERS, find_servers
from acp_agent.extensions.lsp.disk_changes import source_files
from acp_agent.extensions.mcp.sources import gather_servers
from acp_agent.permissions.rules import rules_from
from acp_agent.plugins.discovery import find_plugins
from acp_agent.providers.registry import Providers, provider_of
from acp_agent.session.commands.builtin import BUILT_IN_COMMANDS
from acp_agent.session.session import NoKey, require_key
from acp_agent.store.database import StoreError
from acp_agent.store.store import Store
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.programs import find_program, find_shell, which
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.sandbox.layout import SandboxContext
from acp_agent.workspace.sandbox.sandbox import Sandbox
from acp_agent.workspace.search.ignores import first_entries
from acp_agent.workspace.text.invisible import one_line

_PROGRAM_SECONDS = 10
_VERBS = {"allow": "allows", "ask": "asks before", "deny": "denies"}
_STYLES = {"ok": "green", "note": "yellow", "FIX": "bold red", "...": "dim"}
_NOT_TRUSTED = (
    "(not trusted). The agent works here, but the project's own files cannot widen permissions, "
    "redirect a provider or start programs until you run `acp-agent trust`."
)
_MAX_FILES = 50_000  # so that `doctor` is quick in a home folder too
_WALK_SECONDS = 10
_MIN_SHARE = 0.1  # of the source files; a stray script does not make a language the project's
Diagnosis: TypeAlias = tuple[Literal["ok", "note", "FIX", "..."], str, str]  # the state, the topic and the text


def perform(arguments: Namespace) -> Exit:
    screen, faults = Screen(sys.stdout), 0
    screen.line(f"acp-agent {__version__}, Python {platform.python_version()}, {sys.platform}", "bold")
    for state, topic, text in _examine(Home(os.environ), arguments.folder, arguments.offline):
        screen.write(f"{state:<6}", _STYLES[state])
        screen.write(f"{topic:<14}{text}\n")
        faults += state == "FIX"
    screen.line(f"{faults} to fix." if faults else "Nothing to fix.", "bold")
    return Exit.FAILED if faults else Exit.DONE


def _examine(home: Home, cwd: Path, offline: bool) -> Iterator[Diagnosis]:
    config = Config(Settings(), trusted=False, problems=[])
    try:
        config = load_config(home, cwd, os.environ)
        folders = ExtensionFolders(cwd, home.config_dir, home=Path.home(), environ=os.environ, trusted=config.trusted)
        plugins, bad_plugins = find_plugins(folders, config.settings.plugins.disabled)
        yield from _settings(home, folders.root, config, has_plugins=bool(plugins))
        yield from rules_and_hooks(config, folders)
        yield from examine_files(config, folders)
        yield from (("ok", "plugin", f"{plugin.name} (not loaded here)") for plugin in plugins)
        yield from (("note", "plugin", problem) for problem in bad_plugins)
        yield from _models(config.settings, home.stored_keys(), offline=offline, has_plugins=bool(plugins))
    except SetupError as error:
        yield "FIX", "settings", str(error)
    environ, sandbox_problem = anyio.run(_environment_and_sandbox, home, config.settings, cwd)
    yield from _programs(environ, Roots(cwd))
    yield from examine_servers(config, cwd, home.config_dir, environ)
    if not sandbox_problem:
        yield "ok", "sandbox", "bubblewrap works, so commands can run unasked in the mode `auto`"
    else:
        is_needed = config.settings.mode == "auto"
        yield "FIX" if is_needed else "note", "sandbox", f"Commands ask in `auto` too: {sandbox_problem}"
    yield from _storage(home)


def _settings(home: Home, root: Path, config: Config, *, has_plugins: bool) -> Iterator[Diagnosis]:
    misspelt = list(misspelt_names(config))
    if not (config.problems or misspelt):
        yield "ok", "settings", f"{home.config_file}{'' if home.config_file.exists() else ' (none yet)'}"
    for problem in config.problems:
        yield "note" if "is not trusted" in problem or " are used" in problem else "FIX", "settings", problem
    for problem in misspelt:  # the name may be a plugin's, and plugins are not loaded here
        yield "note" if has_plugins else "FIX", "settings", problem
    yield "ok", "project", f"{root} {'(trusted)' if config.trusted else _NOT_TRUSTED}"


def rules_and_hooks(config: Config, folders: ExtensionFolders) -> Iterator[Diagnosis]:
    roots = Roots(folders.cwd)
    for source, layer in config.layers.items():
        for kind, verb in _VERBS.items():
            for text in layer.get("permissions", {}).get(kind, ()):
                rules = rules_from([text], roots, allows=kind == "allow")
                effects = (f"{_VERBS['ask'] if rule.meaning.is_guess else verb} {rule.coverage}" for rule in rules)
                effect = "; ".join(dict.fromkeys(effects)) or "covers nothing, as there is no such tool here"
                is_sound = rules and not any(rule.meaning.problem for rule in rules)
                yield "ok" if is_sound else "note", "rule", one_line(f"{text} {effect} ({source})")
    hooks, problems = find_hooks(folders)
    for hook in hooks:
        event = f"{hook.event} for {hook.matcher}" if hook.matcher else hook.event
        yield "ok", "hook", one_line(f"{event} runs `{hook.command}` ({hook.source})")
    yield from (("note", "hook", problem) for problem in problems)


def _models(settings: Settings, keys: Mapping[str, str], *, offline: bool, has_plugins: bool) -> Iterator[Diagnosis]:
    new_providers = partial(trial_providers, settings.providers, os.environ, keys, settings.model)
    providers = new_providers()
    try:
        main = require_key(providers)
    except NoKey as error:
        yield "FIX", "key", str(error)
        return
    if provider_of(main) in providers.names:
        yield "ok", "key", _key_source(providers, provider_of(main))
    models = filter(None, (main, settings.summary_model, settings.critic_model, *settings.fallback_models))
    for model in dict.fromkeys(models):
        if has_plugins and "/" in model and provider_of(model) not in providers.names:
            yield "note", "model", f"{model} works only if a plugin provides it. Try `acp-agent run`."
            continue
        try:
            providers.check(model)
            problem: object = providers.missing_key(model)
        except ValueError as error:
            problem = error
        if not problem and not offline:
            yield "...", "model", f"Waiting up to {TRIAL_SECONDS} s for {model}. --offline skips this."
            problem = anyio.run(try_model, new_providers(), model)  # a trial closes the ones that it uses
        if problem:
            yield "FIX", "model", f"{model}: {problem}"
        else:
            yield "ok", "model", f"{model} {'(not tried)' if offline else 'answers'}"


def _key_source(providers: Providers, name: str) -> str:
    if not providers.api_key(name):
        return f"none; {name} uses your cloud sign-in" if providers.configured[name].cloud else f"none for {name}"
    variables = (f"from {each}" for each in providers.environment_keys(name))
    return next(variables, "stored by `acp-agent setup`")


async def _environment_and_sandbox(home: Home, settings: Settings, cwd: Path) -> tuple[Mapping[str, str], str | None]:
    """The environment that commands get, and why they have no sandbox, if so."""
    hidden = trial_providers(settings.providers, os.environ, {}, None).key_variables
    async with aclosing(Children()) as children:
        environment, private = Environment(os.environ, hidden, children), [home.config_dir, home.data_dir]
        env = await environment.get()
        context = SandboxContext(Roots(cwd), settings.sandbox, env, environment, children, home.data_dir, private)
        async with aclosing(Sandbox(context)) as sandbox:
            return env, await sandbox.problem()


def _programs(environ: Mapping[str, str], roots: Roots) -> Iterator[Diagnosis]:
    git, shell = find_program("git", environ, roots), find_shell(environ, roots)
    if git and (version := _output_of([str(git), "--version"], environ)):
        yield "ok", "git", f"{git}, {version.removeprefix('git ')}"
    else:
        fault = f"{git} does not run" if git else "It is not on PATH"
        yield "FIX", "git", f"{fault}. Install git: /code-review needs it, and /undo is slower without it."
    if not _output_of([str(shell), "-c", "echo ok"], environ):
        yield "FIX", "shell", f"{shell} does not run, so no command can. Install bash."
    elif shell.stem.lower() != "bash":
        yield "note", "shell", f"{shell}. Models write bash, so install it."
    else:
        yield "ok", "shell", str(shell)


def _storage(home: Home) -> Iterator[Diagnosis]:
    try:
        with closing(Store(home.sessions_file)) as store:
            store.list()
        yield "ok", "sessions", str(home.sessions_file)
    except StoreError as error:
        yield "FIX", "sessions", str(error)
    try:
        open_log(home.log_file).close()
        yield "ok", "log", str(home.log_file)
    except OSError as error:
        yield "FIX", "log", f"Cannot write {home.log_file}: {error.strerror}. Make that path writable."


def _output_of(argv: list[str], environ: Mapping[str, str]) -> str:
    """Empty if the program fails."""
    try:
        output = subprocess.check_output(argv, env=environ, stdin=DEVNULL, stderr=DEVNULL, timeout=_PROGRAM_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return ""
    return output.decode(errors="replace").strip()


def examine_files(config: Config, folders: ExtensionFolders) -> Iterator[Diagnosis]:
    """Instructions, skills, commands and sub-agents."""
    permissions = config.settings.permissions
    rules = rules_from([*permissions.deny, *permissions.ask], Roots(folders.cwd), allows=False)
    hiding = [rule for rule in rules if rule.hides_files]
    folders = replace(folders, is_denied=lambda path: any(rule.matches_path(path, real_path(path)) for rule in hiding))
    instructions = load_instructions(folders)
    skills, bad_skills = find_skills(folders)
    commands, bad_commands = find_commands(folders, skills, BUILT_IN_COMMANDS)
    agents, bad_agents = find_agents(folders)
    _add_other_folders(instructions, folders)
    yield from (("ok", "instructions", str(file.path)) for file in instructions.general)
    for file in instructions.scoped:
        yield "ok", "instructions", f"{file.path}, for {', '.join(file.patterns) or file.folder}"
    for file in instructions.copies:
        yield "ok", "instructions", f"{file.path}, whose text is sent once, from another file"
    yield from (("ok", "skill", f"{skill.name}: {skill.path}") for skill in skills)
    of_skills = {skill.path for skill in skills}
    yield from (("ok", "command", f"/{each.name}: {each.path}") for each in commands if each.path not in of_skills)
    yield from (("ok", "agent", f"{agent.name}: {agent.path}") for agent in agents)
    for problem in (*instructions.problems, *bad_skills, *bad_commands, *bad_agents):
        yield "note" if isinstance(problem, Unused) else "FIX", "files", problem


def _add_other_folders(instructions: Instructions, folders: ExtensionFolders) -> None:
    """A session reads these only when it works there."""
    entries = first_entries(folders.root, _MAX_FILES, _WALK_SECONDS)
    for real in sorted({entry.parent for entry in entries}):
        name = real.relative_to(real_path(folders.root))
        folder = folders.root / name
        if folder not in folders.project_folders and not any(part.startswith(".") for part in name.parts):
            place = folders.place(folder, folders.root)
            other_agents = instructions.uses_other_agents_files
            instructions.scoped += read_folder(place, instructions.problems, other_agents=other_agents)


def examine_servers(config: Config, cwd: Path, config_dir: Path, environ: Mapping[str, str]) -> Iterator[Diagnosis]:
    """MCP servers and language servers, without starting any. `environ` is the environment that commands get."""
    folders = ExtensionFolders(cwd, config_dir, home=Path.home(), environ=environ, trusted=config.trusted)
    found = gather_servers(folders, config.settings.mcp, (), os.environ)
    for name, server in found.servers.items():
        label = f"{name}, from {found.sources[name]}"
        command = os.path.expanduser(server.command)
        if not command:  # the rest of a URL may hold a key
            yield "ok", "mcp", f"{label}: at {_host(server.url)} (not tried)"
        elif which(command, {**environ, **server.env}, folders.cwd / os.path.expanduser(server.cwd)):
            yield "ok", "mcp", f"{label}: runs {command} (not tried)"
        else:
            yield "FIX", "mcp", f"{label}: `{command}` was not found, or is not executable."
    for problem in found.problems:
        yield "FIX" if problem.startswith("Skipped") and "acp-agent trust" not in problem else "note", "mcp", problem
    yield from (("note", "mcp", remark) for remark in found.remarks)
    if not config.settings.lsp.enabled:
        yield "ok", "lsp", "turned off"
    elif findings := list(_language_servers(config, cwd, environ)):
        yield from findings
    else:
        yield "note", "lsp", "No language server is on PATH. With one, the model sees the errors it makes."


def _host(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:
        return "a malformed URL"


def _language_servers(config: Config, cwd: Path, environ: Mapping[str, str]) -> Iterator[Diagnosis]:
    servers = find_servers(config.settings.lsp, Roots(cwd), environ, trusted=config.trusted)
    languages = {extension: name for name, (extensions, _) in SUGGESTED_SERVERS.items() for extension in extensions}
    files = list(source_files([cwd], tuple(languages)))
    for server in servers:
        text = f"{server.name}: {server.skip_reason or server.program}"
        sample = next(filter(server.covers, files), None)
        if server.skip_reason:
            yield "note" if server.program else "FIX", "lsp", text
        elif sample and (caveat := server.caveat(sample)):
            yield "note", "lsp", f"{text}. It {caveat}."
        else:
            yield "ok", "lsp", text
    served = {extension for server in servers if server.navigates for extension in server.extensions}
    for name, count in Counter(languages.get(file.suffix.lower()) for file in files).most_common():
        if name and count >= _MIN_SHARE * len(files) and served.isdisjoint(SUGGESTED_SERVERS[name][0]):
            advice = SUGGESTED_SERVERS[name][1]
            yield "note", "lsp", f"No language server checks this project's {name} files. Install {advice}."
