"""The `---` block at the top of a skill, command, rule or sub-agent.

It is YAML in name, but real files have unquoted colons and hints such as `[file] [line]`, which YAML
refuses. So each field is taken alone, always as text, and only quoted and block values go to PyYAML.
"""

import json
import re
import textwrap

from acp_agent.extensions.folders import UnusableFile

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(---+|\.\.\.)[ \t]*$", re.MULTILINE)
_FIELD = re.compile(r"""["']?(\w[\w.-]*)["']?[ \t]*:(.*)""")
_COMMENT = re.compile(r"(^|\s)#(\s.*)?$")  # with a space, so that a "#12" stays
# Descriptions of Claude Code's sub-agents go on with examples that are not indented, and have lines like `user: ...`.
_EXAMPLES = re.compile(r"(?:\nExamples?:)?\n{0,3}<example>.*?</example>", re.DOTALL)
_LIST_FIELDS = ("paths", "globs", "applyto")  # in a block, each line is an item
_CLOSERS = {"[": "]", "{": "}", '"': '"', "'": "'"}


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """The fields, with names as in `argument-hint`, and the body."""
    if not (opening := _OPENING.match(text)):
        return {}, text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise UnusableFile("its front matter has no closing `---` line")
    block = textwrap.dedent(text[opening.end() : closing.start()].replace("\xa0", " "))
    fields = _lines_by_field(block, first_line=opening.group().count("\n") + 1)
    return {name: _value(name, lines) for name, lines in fields.items()}, text[closing.end() :].strip()


def is_yes(value: str) -> bool:
    return value.lower() in ("true", "yes", "on", "1")


def list_items(value: str) -> list[str]:
    """The items of a YAML list in either form, or of text with commas. A comma within brackets separates nothing."""
    is_list = value.startswith("[") and value.endswith("]")
    text = re.sub(r"(?:^| )- ", ",", value) if value.startswith("- ") else value[1:-1] if is_list else value
    items = (item.strip().strip("\"'") for item in re.findall(r"(?:\{[^}]*\}|\([^)]*\)|[^,])+", text))
    return [item for item in items if item]


def _lines_by_field(block: str, first_line: int) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    current: list[str] | None = None
    block = _EXAMPLES.sub(lambda found: found[0].replace("\n", "\n  "), block)
    for number, line in enumerate(block.split("\n"), first_line):
        if field := _FIELD.fullmatch(line):
            current = fields[field[1].lower().replace("_", "-")] = [field[2].strip()]
        elif current is not None and line.startswith((" ", "\t", "- ", "]", "}")):
            current.append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            raise UnusableFile(f"line {number} of its front matter is not `name: value`")
    return fields


def _value(name: str, lines: list[str]) -> str:
    if name == "hooks":  # the one field with a structure, which is given as JSON
        return json.dumps(_yaml(lines) or "\n".join(lines).strip() or {})
    plain = " ".join(word for line in lines for word in _COMMENT.sub("", line).split())
    if plain.startswith(("'", '"', "|", ">")) and isinstance(parsed := _yaml(lines), str):
        separator = ", " if name in _LIST_FIELDS else " "
        return separator.join(" ".join(line.split()) for line in parsed.splitlines() if line.strip())
    if (closer := _CLOSERS.get(plain[:1])) and closer not in plain[1:]:
        raise UnusableFile(f"`{name}` in its front matter opens a {plain[0]} and never closes it")
    return "" if plain in ("null", "~") else plain


def _yaml(lines: list[str]) -> object:
    import yaml  # slow to import

    try:
        # This loader knows only strings, lists and maps.
        return yaml.load("value: " + "\n".join(lines).expandtabs(2), yaml.BaseLoader)["value"]
    except (yaml.YAMLError, RecursionError):
        return None
