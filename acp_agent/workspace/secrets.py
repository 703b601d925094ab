"""Files that need care, known by their names: likely secrets, and settings that make a program run something."""

import fnmatch
import re
from collections.abc import Callable, Collection
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from acp_agent.workspace.roots import real_path

# In .gitignore syntax, matched without regard to case. A file is secret if any ending of its path matches.
SECRET_GLOBS = (
    ".env", ".env.*", "*.env", ".envrc", ".dev.vars",
    "*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx",
    "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
    ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials", ".vault-token",
    "credentials.json", ".credentials.json", "credentials.toml", "client_secret*.json", "service-account*.json",
    "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "*.tfstate", "*.tfstate.backup", "*.tfvars",
    "**/.ssh/**", "**/.gnupg/**", "**/.aws/**", "**/.azure/**", "**/.kube/config", "**/.docker/config.json",
    "**/.config/gcloud/**", "**/.config/gh/hosts.yml",
)  # fmt: skip
# The path of each holds one of these, so one quick test rules out most folders.
SECRET_FRAGMENTS = {max(re.split("[*/]", glob), key=len) for glob in SECRET_GLOBS}
# Templates and public keys, which the globs above would otherwise catch.
NOT_SECRET_GLOBS = ("*.example", "*.sample", "*.template", "*.dist", "*.pub", "example.env", "sample.env")
# These hide files from AI tools, so changing one lifts a guard.
IGNORE_FILES = (
    ".cursorignore", ".claudeignore", ".geminiignore", ".aiexclude", ".aiignore", ".codeiumignore", ".windsurfignore",
    ".devinignore", ".aiderignore", ".clineignore", ".rooignore", ".kilocodeignore", ".continueignore", ".qwenignore",
    ".augmentignore", ".gooseignore", ".kiroignore", ".codexignore", ".copilotignore", ".agentignore",
)  # fmt: skip
# Git, an editor or an agent runs what these say, so changing one is as good as running a command.
PROTECTED_NAMES = (
    ".git", ".githooks", ".husky", ".acp-agent", ".mcp.json", ".claude", ".vscode", ".zed", ".idea", ".run",
    ".cursor", ".devcontainer", ".nvim.lua", ".nvimrc", ".exrc", ".lazy.lua", ".dir-locals.el", *IGNORE_FILES,
)  # fmt: skip
PROTECTED_SUFFIXES = (".code-workspace", ".sublime-project")
# Whole words only, so that TOKENIZERS_PARALLELISM and GIT_AUTHOR_NAME do not count.
_SECRET_VARIABLE = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credential|cookie|extraheader|authorization)s?(?![a-z])"
    r"|(api|access|secret|private)keys?(?![a-z])"
    r"|(?<![a-z])(key|pass|pat|o?auth|jwt|dsn|webhook)s?(?![a-z])|_(pwd|session)$|^op_session_",
    re.IGNORECASE,
)


class PathRules(NamedTuple):
    """What the user's permission rules say about real paths."""

    judge: Callable[[Path], Literal["hidden", "read-only"] | None] = lambda _: None
    fragments: Collection[str] = ()  # in lower case and NFC; each path that they cover, with a final slash, holds one
    texts: Collection[str] = ()
    read_ignore_files: Callable[[], None] = lambda: None  # anew; the fragments and the texts leave them out


def _names(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(glob) for glob in globs if "/" not in glob))


# Searches ask about every file in the project, and a pattern that starts with `*` is slow.
_SECRET_ENDINGS = tuple(glob[1:] for glob in SECRET_GLOBS if glob.startswith("*."))
_SECRET_NAME = _names(tuple(glob for glob in SECRET_GLOBS if not glob.startswith("*.")))
_PUBLIC_NAME = _names(NOT_SECRET_GLOBS)
_SECRET_PATH = re.compile("|".join(re.escape(f"/{glob.strip('*/')}/") for glob in SECRET_GLOBS if "/" in glob))


def is_secret(path: PurePath | str) -> bool:
    """Judges the name alone. Where links matter, use `leads_to_secret`."""
    text = str(path).replace("\\", "/").lower()
    name = text.rpartition("/")[2]
    is_like_one = name.endswith(_SECRET_ENDINGS) or _SECRET_NAME.match(name) or _SECRET_PATH.search(f"/{text}/")
    return bool(is_like_one) and not _PUBLIC_NAME.match(name)


def is_secret_name(name: str) -> bool:
    """For the name of a variable or a setting."""
    return bool(_SECRET_VARIABLE.search(name))


def leads_to_secret(path: Path) -> bool:
    return is_secret(path) or is_secret(real_path(path))


def is_protected(path: PurePath) -> bool:
    # Windows ignores trailing dots and spaces, and disks on Windows and macOS usually ignore case.
    names = (part.lower().rstrip(". ") for part in path.parts)
    return any(name in PROTECTED_NAMES or name.endswith(PROTECTED_SUFFIXES) for name in names)
