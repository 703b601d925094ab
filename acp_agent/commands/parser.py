"""A command line as the simple commands in it.

tree-sitter-bash finds the tokens, but its grouping is not always the shell's: it attaches arguments to redirects, and
it reads a line that starts with a backslash as more arguments. So commands are put together from the tokens in source
order, and whatever lies between two tokens has to be plain white space.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from acp_agent.commands.words import Word, Words, read_word

MAX_COMMAND_BYTES = 100_000
MAX_OPERATORS = 2_000  # the grammar's time to recover from an error grows with the square of their number

_BASH = Language(tree_sitter_bash.language())
_SEPARATORS = frozenset({"&&", "||", "|", "|&", ";", "&"})
_SEQUENCES = frozenset({"program", "list", "pipeline", "redirected_statement", "variable_assignments"})
_COMMANDS = frozenset({"command", "declaration_command", "unset_command"})
_REDIRECTS = frozenset({"file_redirect", "herestring_redirect", "heredoc_redirect"})
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution"})
_TESTS = frozenset({"test_command", "unary_expression", "binary_expression"})
_IN_TEST = {"[", "]", "!", "=", "==", "!=", "test_operator", "word", "number", "string", "raw_string", "concatenation"}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[.*\])?\+?=")
_BLANK = re.compile(rb"(?:[ \t\n]|\\\n)*")
# How models pass a long message. To the program it is plain text.
_MESSAGE = re.compile(r"\"\$\(cat << ?'(\w+)'\n((?:(?!\1).*\n)*)\1\n *\)\"")
_BRACKETS = re.compile(r"""(?<!\\)\((?:[^()'"`\\\n]|(['"`])[^()'"`\\\n]*\1)*\)""")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


class Redirect(NamedTuple):
    operator: str  # without the descriptor: ">", ">>", "<", ">&", "&>", "<<<", "<<", ...
    target: Word  # for "<<" and "<<<", the text itself

    @property
    def names_file(self) -> bool:
        copies_descriptor = self.operator in (">&", "<&") and re.fullmatch(r"[0-9]+|-", self.target.text)
        return not (copies_descriptor or self.operator.startswith("<<") or self.target == Word("/dev/null"))

    @property
    def writes(self) -> bool:
        return self.names_file and ">" in self.operator


@dataclass(frozen=True)
class SimpleCommand:
    words: tuple[Word, ...]  # none, if it only assigns or redirects
    assignments: tuple[Word, ...] = ()
    redirects: tuple[Redirect, ...] = ()
    then: str = ""  # what follows it: "&&", "||", "|", "&", ";" (also for a new line), or "" at the end
    substituted: bool = False  # inside $(...), `...` or <(...)

    @cached_property
    def argv(self) -> Words:
        return tuple(word.text for word in self.words)

    @property
    def all_words(self) -> Words:
        """The assignments, then `argv`."""
        return tuple(word.text for word in (*self.assignments, *self.words))


class Script(NamedTuple):
    commands: tuple[SimpleCommand, ...]  # in source order, then those inside substitutions
    understood: bool  # nothing but simple commands, pipes and lists; otherwise `commands` is what could be found
    cut_short: bool  # a limit was reached, and the rest was not read
    tree: Node


def parse(line: str) -> Script:
    whole = line.encode("utf-8", "replace")
    operators = re.finditer(rb"[|&<>]", whole[:MAX_COMMAND_BYTES])
    one_too_many = next(islice(operators, MAX_OPERATORS, None), None)
    source = whole[: one_too_many.start() if one_too_many else MAX_COMMAND_BYTES]
    root = Parser(_BASH).parse(source).root_node
    readers = [_ScriptReader(source, root)]
    for reader in readers:  # grows while it is read
        readers += [_ScriptReader(source, node) for node in reader.substitutions]
    commands = tuple(command for reader in readers for command in (*reader.commands, *reader.message_readers))
    is_odd = root.has_error or len(readers) > 1 or source != whole or _CONTROL_CHARACTER.search(line)
    return Script(commands, readers[0].understood and not is_odd, source != whole, root)


def outermost(root: Node, is_wanted: Callable[[str], bool]) -> Iterator[Node]:
    """The nodes of a wanted kind that are inside no other, in source order."""
    stack = [root]
    while stack:
        if is_wanted((node := stack.pop()).type):
            yield node
        else:
            stack += reversed(node.children)


def _message(word: bytes, rest: bytes) -> str | None:
    """The text of `"$(cat <<'EOF' … )"`. The bash of macOS ends that at a stray `)`, in the text or after it."""
    if b")" in rest or not (found := _MESSAGE.fullmatch(word.decode("utf-8", "replace"))):
        return None
    return None if ")" in _BRACKETS.sub("_", _BRACKETS.sub("_", found[2])) else found[2].rstrip("\n")


def _test_tokens(node: Node) -> list[Node]:
    """The words of `[ … ]`, which to the shell is a simple command. Empty if it holds anything but words."""
    tokens = list(outermost(node, lambda kind: kind not in _TESTS))
    return tokens if not node.has_error and all(token.type in _IN_TEST for token in tokens) else []


class _ScriptReader:
    """Reads the whole line or one substitution, and leaves the substitutions inside it to other readers."""

    def __init__(self, source: bytes, root: Node) -> None:
        self.source, self.substituted = source, root.type in _SUBSTITUTIONS
        self.position = root.start_byte if self.substituted else 0
        self.understood = True
        self.commands: list[SimpleCommand] = []
        self.substitutions: list[Node] = []
        self.message_readers: list[SimpleCommand] = []  # the `cat` of a message
        self._words: list[Word] = []
        self._assignments: list[Word] = []
        self._redirects: list[Redirect] = []
        self._word = b""  # the source of the word being read
        self._operator = ""  # a redirect that waits for its target
        # A stack, not recursion: a long list is a deep tree.
        stack = [(node, "program") for node in reversed(root.children if self.substituted else [root])]
        while stack:
            node, parent = stack.pop()
            stack += [(child, node.type) for child in reversed(self._visit(node, parent))]
        self._skip_to(root.end_byte if self.substituted else len(source))
        self._end_command("")

    def _visit(self, node: Node, parent: str) -> list[Node]:
        """Consume a token, or return the children to visit."""
        kind = node.type
        if kind == "heredoc_redirect":
            return self._take_heredoc(node)
        if kind in _SEQUENCES or kind in _COMMANDS or kind in _REDIRECTS:
            return node.children
        if kind == "test_command" and (tokens := _test_tokens(node)):
            for token in tokens:
                self._take_text(token)
        elif kind == "comment":
            self._skip_to(node.start_byte)
            self.understood &= not self._word  # in the middle of a word, `#` starts no comment
            self.position = node.end_byte
        elif kind in _SEPARATORS:
            self._take(node)
            self._end_command("|" if kind == "|&" else kind)
        elif parent in _REDIRECTS and not node.is_named and ("<" in kind or ">" in kind):
            self._take_operator(node)
        elif parent in _COMMANDS or parent in _REDIRECTS or kind == "variable_assignment":
            if kind in ("subshell", "ERROR") or (parent == "heredoc_redirect" and kind.endswith(("ment", "command"))):
                return self._visit_unsupported(node)
            self._take_text(node)
        elif kind in _SUBSTITUTIONS:
            self.substitutions.append(node)
        else:
            return self._visit_unsupported(node)
        return []

    def _visit_unsupported(self, node: Node) -> list[Node]:
        """Control flow, or a syntax error: the commands inside are still worth finding."""
        self.understood = False
        self._end_command(";")
        if not node.children:
            self.position = node.end_byte
        return node.children

    def _take(self, node: Node) -> bytes:
        text = self.source[node.start_byte : node.end_byte].lstrip(b" \t\n")
        self._skip_to(node.end_byte - len(text))
        self.position = node.end_byte
        return text

    def _take_text(self, node: Node) -> None:
        text = self._take(node)
        if text.startswith(b'"$(cat <<') and (message := _message(text, self.source[node.end_byte :])):
            self._word += shlex.quote(message).encode()
            self.message_readers.append(SimpleCommand((Word("cat"),), substituted=True))
        else:
            self._word += text
            self.substitutions += outermost(node, lambda kind: kind in _SUBSTITUTIONS)

    def _skip_to(self, start: int) -> None:
        gap = self.source[self.position : start]
        self.understood &= _BLANK.fullmatch(gap) is not None
        gap = gap.replace(b"\\\n", b"")
        if b"\n" in gap:
            self._end_command(";")
        elif gap:
            self._end_word()

    def _take_operator(self, node: Node) -> None:
        operator = self._take(node).decode()
        if self._word.isdigit() and not self._operator and not operator.startswith("&"):
            self._word = b""  # a descriptor
        self.understood &= not self._word.endswith(b"}")  # `{NAME}>` assigns to NAME
        self._end_word()
        if operator.endswith("&-"):
            self._redirects.append(Redirect(operator[:-1], Word("-")))
        else:
            self._operator = operator

    def _take_heredoc(self, node: Node) -> list[Node]:
        self.understood = False  # the grammar misses substitutions in the body
        self._skip_to(node.start_byte)
        rest = []
        for child in node.children:
            if child.type == "heredoc_body":
                body = self.source[child.start_byte : child.end_byte].decode("utf-8", "replace")
                self._redirects.append(Redirect("<<", Word(body)))
                self.substitutions += outermost(child, lambda kind: kind in _SUBSTITUTIONS)
            elif child.type == "heredoc_start":
                self.position = child.end_byte
            elif child.type not in ("<<", "<<-", "heredoc_end", "file_descriptor"):
                rest.append(child)
        self._end_word()
        return rest

    def _end_word(self) -> None:
        source, self._word = self._word.decode("utf-8", "replace"), b""
        if not source:
            return
        if self._operator:
            self._redirects.append(Redirect(self._operator, read_word(source)))
            self._operator = ""
        elif not self._words and _ASSIGNMENT.match(source):
            self._assignments.append(read_word(source))
        else:
            # To a plain `sh`, `&>` is `&` and then `>`, so a word after it starts another command.
            self.understood &= not any(redirect.operator.startswith("&") for redirect in self._redirects)
            self._words.append(read_word(source))

    def _end_command(self, then: str) -> None:
        self._end_word()
        self.understood &= not self._operator
        if self._words or self._assignments or self._redirects:
            parts = tuple(self._words), tuple(self._assignments), tuple(self._redirects)
            self.commands.append(SimpleCommand(*parts, then, self.substituted))
        self._words, self._assignments, self._redirects, self._operator = [], [], [], ""
