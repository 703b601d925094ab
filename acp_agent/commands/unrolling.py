"""Rewrites loops, substitutions and `xargs` as plain commands, which read at least what the line itself would.

The result is only ever judged, never run. What the words, the disk and git cannot tell is left as it is, and asks.
"""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from tree_sitter import Node

from acp_agent.commands.parser import MAX_COMMAND_BYTES, outermost, parse
from acp_agent.commands.printed_files import MAX_SEARCHED_ENTRIES
from acp_agent.commands.words import UncheckableError, read_word
from acp_agent.git.runner import Git, GitError
from acp_agent.workspace.roots import native_path

_PLAIN = re.compile(r"[\w./][\w./@+-]*")  # no shell splits or expands it, and it is no option
_FIRST_CD = re.compile(rf"cd ({_PLAIN.pattern}) && ")
# A variable in capitals may be one that programs obey, and so is zsh's `path`.
_LOOP = re.compile(r"for (?!\w*path )([a-z_]+) in ([^;\n]+)[;\n]\s*do\s(.*[;\n])\s*done", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(([^()#`]+)\)")
_PRINTS_WORDS = ("echo", "basename", "dirname")
_TAKES_FILES = ("cat", "head", "tail", "wc", "grep", "ls", "stat", "du", "nl")  # no further operand makes these write
_XARGS = re.compile(rf"xargs(?: -[0r]| -n ?\d+)* ((?:{'|'.join(_TAKES_FILES)})\b.*)")
_FIND_TEST = r"-type f |-maxdepth \d+ |-name ([\w.*-]+) |(?:-not|!) -path \S+ |-print0 "
_FIND = re.compile(rf"find ((?:[\w./][^ ]* )+)(?:{_FIND_TEST})*")
_LS_FILES = re.compile(r"git ls-files (?:-z )?(\*\.\w+ |)")


def unrolled(line: str, folder: Path, git_in: Callable[[Path], Git]) -> str:
    if not (re.search(r"\bfor |\$\(|\bxargs ", line) and "".join(line.split()).isprintable()):
        return line
    first = _FIRST_CD.match(line)
    folder, rest = (folder / native_path(first[1]), line[first.end() :]) if first else (folder, line)
    if re.search(r"\bcd\b", rest) or ".." in folder.parts or not os.path.isdir(folder):
        return line
    git = git_in(folder)
    try:
        plain = _replaced(line, {loop: _turns(loop, folder) for loop in _nodes(line, "for_statement")})
        values = {node: _value(node, git) for node in _nodes(plain, "command_substitution")}
        plain = "\n".join([_replaced(plain, values), *(_text(node)[2:-1] for node in values if values[node])])
        return _replaced(plain, {node: _fed(node, git) for node in _nodes(plain, "command")})
    except (UncheckableError, GitError):
        return line


def _turns(loop: Node, folder: Path) -> str | None:
    """The loop's body, once for each value."""
    if not (found := _LOOP.fullmatch(_text(loop))):
        return None
    name, words, body = found[1], [read_word(word) for word in found[2].split()], found[3]
    values = [value for word in words for value in word.expand(folder)]
    has_modifier = re.search(rf"\${name}[:\[]", body)  # zsh would change the value
    if has_modifier or not all(word.is_predictable for word in words) or len(values) * len(body) > MAX_COMMAND_BYTES:
        return None
    variables = _nodes(body, "simple_expansion", "expansion")
    uses = [node for node in variables if _text(node) in (f"${name}", f"${{{name}}}")]
    turns = (_replaced(body, dict.fromkeys(uses, value)) for value in values)
    return " ".join([*turns, "true"]) if values and all(map(_PLAIN.fullmatch, values)) else None


def _value(node: Node, git: Git) -> str | None:
    """What stands for the output of a substitution."""
    command = node.parent
    while command and command.type in ("string", "concatenation"):
        command = command.parent
    if not (command and command.type == "command" and (found := _SUBSTITUTION.fullmatch(_text(node)))):
        return None
    program = _text(command.children[0])
    if program in _PRINTS_WORDS or (program == "git" and re.fullmatch(r"git merge-base [\w./ -]+", found[1])):
        return "HEAD"
    return _listed(found[1], git) if program in _TAKES_FILES and node.parent == command else None


def _fed(node: Node, git: Git) -> str | None:
    """The command that `xargs` runs, with the files that it is given."""
    pipe, found = node.prev_sibling, _XARGS.fullmatch(_text(node))
    files = found and pipe and pipe.type == "|" and pipe.prev_sibling and _listed(_text(pipe.prev_sibling), git)
    return f"{found[1]} {files}" if found and files else None


def _listed(lister: str, git: Git) -> str | None:
    """Every path that a plain `find` or `git ls-files` might print, after one that `grep` may take for its pattern."""
    commands = parse(lister).commands
    words = commands[0].words if len(commands) == 1 else ()
    text = "".join(f"{word.text} " if word.is_literal and " " not in word.text else "\n" for word in words)
    if found := _LS_FILES.fullmatch(text):
        paths = git.records("ls-files", *found[1].split())
    elif found := _FIND.fullmatch(text):
        paths = _found(found[1].split(), found[2] or "*", git.cwd)
    else:
        return None
    return " ".join(["/dev/null", *paths]) if all(map(_PLAIN.fullmatch, paths)) else None


def _found(starts: list[str], glob: str, folder: Path) -> list[str]:
    paths, entries = list(starts), 0
    for start in starts:
        for parent, folders, files in os.walk(top := folder / native_path(start)):
            if (entries := entries + len(folders) + len(files)) > MAX_SEARCHED_ENTRIES:
                raise UncheckableError
            names = (name for name in (*folders, *files) if fnmatchcase(name, glob))
            paths += [Path(start, os.path.relpath(parent, top), name).as_posix() for name in names]
    return paths


def _nodes(line: str, *kinds: str) -> list[Node]:
    script = parse(line)
    return [] if script.tree.has_error or script.cut_short else list(outermost(script.tree, lambda kind: kind in kinds))


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _replaced(line: str, texts: dict[Node, str | None]) -> str:
    source = bytearray(line.encode())
    for node, text in reversed(texts.items()):
        if text is not None:
            source[node.start_byte : node.end_byte] = text.encode()
        if len(source) > MAX_COMMAND_BYTES:
            raise UncheckableError
    return source.decode()
