"""The texts that a model reads, as Markdown files with `$name` placeholders."""

from functools import cache
from pathlib import Path
from string import Template


@cache
def _template(name: str) -> Template:
    return Template((Path(__file__).parent / f"{name}.md").read_text(encoding="utf-8").strip())


def prompt(name: str, /, **values: object) -> str:
    """Return the text of `prompts/<name>.md` with its placeholders filled in."""
    return _template(name).substitute(values)
