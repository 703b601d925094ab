"""The `[permissions]` section."""

from typing import Annotated, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict


def split_rule(rule: str) -> tuple[str, str | None]:
    """The tool of a rule, and the subject in its brackets."""
    tool, bracket, rest = rule.strip().partition("(")
    subject = rest.removesuffix(")").strip()
    is_name = tool != "" and all(letter.isalnum() or letter in "_-.*?" for letter in tool)
    if not is_name or (bracket and not (subject and rest.endswith(")"))):
        raise ValueError(f'{rule!r} is not a rule; write "TOOL" or "TOOL(SUBJECT)", as in "bash(git push)"')
    return tool, subject or None


def _checked(rule: str) -> str:
    split_rule(rule)
    return rule.strip()


RuleText: TypeAlias = Annotated[str, AfterValidator(_checked)]


class PermissionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    allow: tuple[RuleText, ...] = ()
    ask: tuple[RuleText, ...] = ()
    deny: tuple[RuleText, ...] = ()
    continue_after_rejection: bool = False
