"""Loads settings from their layers: the user's file, the project's, the environment and flags.

A wrong key or value is reported and left out. Its ask and deny rules are kept, as are those of other agents' settings:
leaving out a rule would allow the very thing that it was written to stop. A trusted file that cannot be parsed is an
error, since it may hold such rules.
"""

import json
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args, get_origin

from pydantic_core import ValidationError

from acp_agent.config.home import Home, SetupError
from acp_agent.config.settings import Settings
from acp_agent.extensions.claude_settings import PROJECT_SETTINGS, outer_settings, read_settings, user_folder
from acp_agent.extensions.folders import UnusableFile
from acp_agent.git.repository import project_folders, repository_root
from acp_agent.permissions.rule_syntax import split_list
from acp_agent.permissions.settings import NARROWEST_FIRST, UNREADABLE_FILE
from acp_agent.settings_schema import field_types, validate
from acp_agent.spelling import did_you_mean, nearest
from acp_agent.tool_names import built_in_name
from acp_agent.workspace.files.disk import open_regular
from acp_agent.workspace.text.charsets import Decoded, decode

Layer = dict[str, Any]
Rules = dict[str, list[str]]  # under "ask" and "deny"
KeyPath = tuple[int | str, ...]

_PROJECT_FILE = ".acp-agent/config.toml"
_PREFIX = "ACP_AGENT_"
_NOT_SETTINGS = {"ACP_AGENT_HOME", "ACP_AGENT_BASE_URL", "ACP_AGENT_API_KEY", "ACP_AGENT_MANAGED_DIR"}
_MAX_FILE = 1024 * 1024
MAX_REPORTED = 20  # problems of one kind in one source; more would only bury the first
# All that a project may set before it is trusted, beside a narrower mode and ask and deny rules.
_SAFE_UNTRUSTED = {
    "thinking", "thinking_budgets", "max_turns", "context_window", "context_target", "code_review", "steering",
    "compaction", "gates", "guards",
}  # fmt: skip
_COMMON_MISTAKES = {
    "api_key": "keys are not kept in settings. Run `acp-agent setup`, or name a variable in a provider's `key_env`.",
    "base_url": "it belongs to a provider, under `[providers.NAME]`.",
}
_FROM_FOLDER = r"(Read|Edit)\(/[^/]"
_MAX_SCANNED_BYTES = 16 << 20
# Settings of ours and of Claude Code whose values look like rules, but restrict nothing.
_NOT_RESTRICTING = ("allow", "tools", "mode", "args", "additionalDirectories", "allowedTools")
_READ_ELSEWHERE = ("hooks", "disableAllHooks", "disabledMcpjsonServers", "deniedMcpServers", "$schema", "//")


class Config(NamedTuple):
    settings: Settings
    trusted: bool
    problems: list[str]
    layers: Mapping[str, Layer] = {}  # what each source gave, weakest first

    @property
    def given(self) -> Layer:
        """The settings that some source gave, as it wrote them."""
        return reduce(_merge, self.layers.values(), {})


def load_config(home: Home, cwd: Path | None, environ: Mapping[str, str], flags: Layer | None = None) -> Config:
    problems: list[str] = []
    user = _valid_part(_read_file(home.config_file), str(home.config_file), {}, problems)
    layers, trusted = {str(home.config_file): user}, cwd is not None and home.trusts(cwd)
    if cwd is not None:
        paths = (folder / _PROJECT_FILE for folder in (cwd, repository_root(cwd) or cwd))
        if (path := next(filter(os.path.isfile, paths), home.config_file)) != home.config_file:
            layer = _valid_part(_read_file(path, None if trusted else problems), str(path), layers, problems)
            layers[str(path)] = layer if trusted else _untrusted_part(layer, path, user, problems)
        layers |= _rules_of_other_files(cwd, environ, layers, problems)
    for source, given in (("the environment", _from_environment(environ, problems)), ("the command line", flags)):
        layers[source] = _valid_part(given or {}, source, layers, problems)
    return Config(validate(Settings, reduce(_merge, layers.values())), trusted, problems, layers)


def _rules_of_other_files(
    cwd: Path, environ: Mapping[str, str], loaded: Collection[str], problems: list[str]
) -> dict[str, Layer]:
    """The ask and deny rules of other agents' settings, and of the project's from the cwd up to its top."""
    cursor = [folder / "cli-config.json" for folder in user_folder(environ, ".cursor", "CURSOR_CONFIG_DIR")]
    cursor += [folder / "cursor/cli-config.json" for folder in user_folder(environ, ".config", "XDG_CONFIG_HOME")]
    found = {str(path): _other_agents_rules(path, problems) for path in (*outer_settings(environ), *cursor)}
    for folder in project_folders(cwd):
        if os.path.isfile(path := folder / _PROJECT_FILE) and str(path) not in loaded:
            layer = _valid_part(_read_file(path, problems), str(path), {}, problems)
            found[str(path)], others = _split_off_rules(layer)
            if others:
                problems.append(f"Only the `ask` and `deny` rules of {path} are used in {cwd}.")
        for path in (folder / name for name in (*PROJECT_SETTINGS, ".cursor/cli.json")):
            if str(path) not in found:
                found[str(path)] = _other_agents_rules(path, problems, in_project=True)
    return {source: {"permissions": rules} for source, rules in found.items() if rules}


def read_settings_text(path: Path) -> Decoded:
    """A settings file, which is empty if it does not exist. Raises OSError or ValueError."""
    data = b""
    with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
        data = file.read(_MAX_FILE + 1)
    if len(data) > _MAX_FILE:
        raise ValueError("it is over 1 MB")
    decoded = decode(data)
    if decoded is None or not decoded.charset.is_unicode:  # a wrong guess could change what a rule matches
        raise ValueError("it is not saved as UTF-8")
    return decoded


def _read_file(path: Path, problems: list[str] | None = None) -> Layer:
    """A file that cannot be read is one of the `problems`. Without that list, it raises SetupError."""
    try:
        return tomllib.loads(read_settings_text(path).text.replace("\r\n", "\n").replace("\r", "\n"))
    except (OSError, ValueError, RecursionError) as error:
        problem = f"Cannot read the settings in {path}: {error}. Fix the file and try again."
        if problems is None:
            raise SetupError(problem) from error
        problems.append(problem)
        return {"permissions": _rules_of_unreadable_file(path)}


def _untrusted_part(layer: Layer, path: Path, user: Layer, problems: list[str]) -> Layer:
    no_wider = NARROWEST_FIRST[: NARROWEST_FIRST.index(user.get("mode", "ask")) + 1]
    kept = {key: layer[key] for key in layer if key in _SAFE_UNTRUSTED or (key == "mode" and layer[key] in no_wider)}
    kept["permissions"], others = _split_off_rules(layer)
    if ignored := _keys([key for key in others if key not in kept]):
        advice = "If it is, run `acp-agent trust` in it."
        problems.append(f"Ignored {ignored} in {path}: this project is not trusted. {advice}")
    return kept


def _split_off_rules(layer: Layer) -> tuple[Rules, list[str]]:
    """Its ask and deny rules, and the names of all else that it sets."""
    table = layer.get("permissions", {})
    rules = {kind: table[kind] for kind in ("ask", "deny") if kind in table}
    others = [key for key in layer if key != "permissions"]
    return rules, [*others, *(f"permissions.{key}" for key in table if key not in rules)]


def _merge(weak: Layer, strong: Layer, added: tuple[str, ...] = ("allow", "ask", "deny")) -> Layer:
    """Tables merge by key and permission rules add up; any other value replaces the weaker one."""
    merged = dict(weak)
    for key, value in strong.items():
        if isinstance(value, dict) and isinstance(weak.get(key), dict):
            value = _merge(weak[key], value, added)
        elif key in added and isinstance(value, list | tuple):
            value = [*weak.get(key, ()), *value]
        merged[key] = value
    return merged


def _from_environment(environ: Mapping[str, str], problems: list[str]) -> Layer:
    layer: Layer = {}
    given = {name: text for name, text in environ.items() if name.startswith(_PREFIX) and name not in _NOT_SETTINGS}
    known = {_PREFIX + "_".join(path).upper(): (path, kind) for path, kind in _setting_paths()}
    for name, text in given.items():
        if name not in known:
            problems.append(f"Ignored the unknown variable {name}.{did_you_mean(name, [*known, *_NOT_SETTINGS])}")
        elif text:
            (*sections, key), kind = known[name]
            table = layer.setdefault(sections[0], {}) if sections else layer
            is_collection = {get_origin(option) for option in (kind, *get_args(kind))} & {list, tuple, dict}
            try:
                table[key] = json.loads(text) if is_collection else text
            except ValueError:
                table[key] = split_list(text)
    return layer


def _setting_paths(table: Any = Settings) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every setting's path and type."""
    for name, annotation in field_types(table).items():
        if field_types(annotation):
            yield from (((name, *path), kind) for path, kind in _setting_paths(annotation))
        else:
            yield (name,), annotation


def _valid_part(layer: Layer, source: str, weaker: Mapping[str, Layer], problems: list[str]) -> Layer:
    """The layer without whatever is wrong in it, alone or on top of the weaker layers."""
    kept: list[Rules] = []
    while layer:
        try:
            validate(Settings, _merge(reduce(_merge, weaker.values(), {}), layer, added=()))
            break
        except ValidationError as invalid:
            wrong = {_path_within(layer, error["loc"]): error for error in reversed(invalid.errors())}
        for count, (path, error) in enumerate(reversed(wrong.items())):
            kept.append(rules := _rules_in(path, _value_at(layer, path)))
            if count < MAX_REPORTED:
                name, reason = ".".join(map(str, path)), _explain(error, path) + _conflict(layer, path, error, weaker)
                if lists := " and ".join(f"`permissions.{kind}`" for kind in rules):
                    problems.append(f"Took the rules of `{name}` in {source} as {lists}, but fix it: {reason}")
                else:
                    problems.append(f"Ignored `{name}` in {source}: {reason}")
        if len(wrong) > MAX_REPORTED:
            problems.append(f"{len(wrong) - MAX_REPORTED:,} more settings in {source} are wrong.")
        # Deepest first, and from the end of a list, so that no deletion moves another's place.
        for path in sorted(wrong, key=lambda path: (len(path), path[-1] if isinstance(path[-1], int) else 0))[::-1]:
            del _value_at(layer, path[:-1])[path[-1]]
    return reduce(_merge, ({"permissions": rules} for rules in kept if rules), layer)


def _conflict(layer: Layer, path: KeyPath, error: Any, weaker: Mapping[str, Layer]) -> str:
    """For a table that is wrong only on top of the weaker layers, which keys each of them sets."""
    if not isinstance(table := _value_at(layer, path), dict) or error["type"] != "value_error":
        return ""
    others = {other: _value_at(theirs, path) for other, theirs in weaker.items() if _path_within(theirs, path) == path}
    return "".join(f" It sets {_keys(table)}, and {other} sets {_keys(theirs)}." for other, theirs in others.items())


def _path_within(layer: Layer, location: KeyPath) -> KeyPath:
    """As much of the way to an error as the layer holds."""
    value: Any = layer
    for depth, step in enumerate(location):
        if not (step in value if isinstance(value, dict) else isinstance(value, list) and isinstance(step, int)):
            return location[:depth]
        value = value[step]
    return location


def _value_at(layer: Layer, path: KeyPath) -> Any:
    return reduce(getitem, path, cast(Any, layer))


def _keys(table: Collection[str]) -> str:
    return ", ".join(f"`{key}`" for key in table)


def _explain(error: Any, path: KeyPath) -> str:
    if error["type"] == "extra_forbidden":
        table: Any = Settings
        for step in path[:-1]:
            table = field_types(table).get(str(step)) or get_args(table)[-1]
        siblings = field_types(table)
        if advice := _COMMON_MISTAKES.get(str(path[-1])):
            return advice
        everywhere = {each[-1]: ".".join(each) for each, _ in _setting_paths()}
        if path[-1] in everywhere and path[-1] not in siblings:
            return f"it is in the wrong table. Did you mean `{everywhere[str(path[-1])]}`?"
        return f"there is no such setting.{did_you_mean(str(path[-1]), siblings)}"
    if error["type"] == "missing":
        return f"it needs `{error['loc'][-1]}`."
    choices = error["ctx"]["expected"].split("'")[1::2] if error["type"] == "literal_error" else []
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    return f"{reason}.{did_you_mean(str(error['input']), choices)}"


def _rules_in(path: KeyPath, value: Any) -> Rules:
    """The rules that the entry at this path may hold. Where it is unclear whether one denies, it asks."""
    rules: Rules = {}
    pending = [(path, value)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict | list | tuple):
            steps = value.items() if isinstance(value, dict) else enumerate(value)
            pending += reversed([((*path, step), inner) for step, inner in steps])
        elif value is not None and (found := _rule_at(path, value)):
            rules.setdefault(found[0], []).append(found[1])
    return rules


def _rules_of_unreadable_file(path: Path) -> Rules:
    """If a file that cannot be parsed may hold rules or hooks, an unreadable rule, so that every call asks."""
    with suppress(OSError), open_regular(path) as file:  # one that cannot be opened may hold anything
        data = file.read(_MAX_SCANNED_BYTES).replace(b"\0", b"")  # as in UTF-16
        if not re.search(rb"(?i)permission|den[yi]|\bask\b|pre_?tool", data):
            return {}
    return {"ask": [UNREADABLE_FILE]}


def _other_agents_rules(path: Path, problems: list[str], *, in_project: bool = False) -> Rules:
    """The ask and deny rules of Claude Code's or Cursor's settings. They only restrict, so they need no trust.

    Nobody expects their other settings in the home folder to apply here, so only a project's are named as unused.
    """
    try:
        content = read_settings(path)
    except UnusableFile as error:
        problems.append(error.notice(path))
        return _rules_of_unreadable_file(path)
    entries: dict[KeyPath, Any] = {}
    for key, value in content.items():
        if isinstance(value, dict) and nearest(key.lower(), ["permissions"]):
            entries |= {(key, inner): each for inner, each in value.items()}
        elif key not in _READ_ELSEWHERE and (in_project or key in ("permissions", "ask", "deny")):
            entries[key,] = value
    rules: Rules = {}
    unused = []
    for keys, value in entries.items():
        found = {} if keys == ("env",) else _rules_in(keys, value)  # a variable may have any name
        for kind, texts in found.items():
            rules.setdefault(kind, []).extend(texts)
            if not in_project and path.parent.name == ".claude":  # there, one leading slash stands for that folder
                rules[kind] += [text.replace("(/", "(~/.claude/") for text in texts if re.match(_FROM_FOLDER, text)]
        if not found and value not in ([], {}, None):
            unused.append(f"`{'.'.join(map(str, keys))}`")
    if unused and in_project:
        names = ", ".join(unused[:10]) + (" and more" if unused[10:] else "")
        problems.append(f"Ignored {names} in {path}: only its `ask` and `deny` rules and its hooks are used.")
    return rules


def _rule_at(path: KeyPath, leaf: object) -> tuple[str, str] | None:
    """The list that the value belongs in, and the rule."""
    keys = [step for step in path if isinstance(step, str)]
    if not keys or keys[-1] in _NOT_RESTRICTING:
        return None
    kind = "deny" if nearest(keys[-1].lower(), ["deny"]) else "ask"
    is_named = kind == "deny" or keys[-1].lower() == "ask"
    in_permissions = nearest(keys[0].lower(), ["permissions"])
    if isinstance(leaf, str):
        name, parenthesis, _ = leaf.partition("(")
        is_listed, names_tool = isinstance(path[-1], int), built_in_name(name) or name.startswith("mcp__")
        if is_named or (names_tool and (is_listed or parenthesis)) or (in_permissions and is_listed and not keys[2:]):
            return kind, leaf
    # Rules in a shape of their own, such as `deny = true` or `bash = {"rm *" = "deny"}`.
    has_other_shape = is_named or isinstance(path[-1], int) or leaf in ("ask", "deny") or {"ask", "deny"} & set(keys)
    return ("ask", UNREADABLE_FILE) if has_other_shape and (in_permissions or keys[0] in ("ask", "deny")) else None
