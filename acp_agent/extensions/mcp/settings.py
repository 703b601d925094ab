"""One `[mcp.NAME]` table. The editor's servers and those in a project's JSON files are converted to this form."""

from dataclasses import field
from fnmatch import fnmatchcase
from typing import Annotated

from acp_agent.settings_schema import Constraints, settings_table

Text = Annotated[str, Constraints(coerce_numbers_to_str=True)]  # a port is often written as a number


@settings_table
class OAuthSettings:
    """Only needed where the authorization server does not let clients register themselves."""

    client_id: Text = ""
    client_secret: Text = ""
    scopes: tuple[Text, ...] = ()
    callback_port: Annotated[int, Constraints(ge=0, le=65535)] = 0


@settings_table
class McpServerSettings:
    command: Text = ""
    args: tuple[Text, ...] = ()
    env: dict[Text, Text] = field(default_factory=dict)
    env_file: Text = ""
    cwd: Text = ""
    url: Text = ""
    headers: dict[Text, Text] = field(default_factory=dict)
    oauth: OAuthSettings = field(default_factory=OAuthSettings)
    sse: bool = False
    tools: tuple[Text, ...] = ("*",)
    disabled_tools: tuple[Text, ...] = ()
    timeout: Annotated[float, Constraints(gt=0, le=86400)] = 120
    enabled: bool = True

    def __post_init__(self) -> None:
        if self.enabled and bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")

    @property
    def uses_oauth(self) -> bool:
        """A token from OAuth would replace the user's own `Authorization` header, or the password in the URL."""
        has_header = any(name.lower() == "authorization" for name in self.headers)
        return bool(self.url) and not has_header and "@" not in self.url.partition("//")[2].partition("/")[0]

    def selects(self, tool: str) -> bool:
        is_wanted = any(fnmatchcase(tool, pattern) for pattern in self.tools)
        return is_wanted and not any(fnmatchcase(tool, pattern) for pattern in self.disabled_tools)
