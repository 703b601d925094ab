"""Files that probably hold secrets, known by their names."""

import fnmatch
import re
from pathlib import Path, PurePath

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
# Templates and public halves, which the globs above would otherwise catch.
NOT_SECRET_GLOBS = ("*.example", "*.sample", "*.template", "*.dist", "*.pub", "example.env", "sample.env")


def _names(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(glob) for glob in globs if "/" not in glob))


_SECRET_NAME, _PUBLIC_NAME = _names(SECRET_GLOBS), _names(NOT_SECRET_GLOBS)
_SECRET_PLACES = tuple(f"/{glob.strip('*/')}/" for glob in SECRET_GLOBS if "/" in glob)


def is_secret(path: PurePath | str) -> bool:
    """Judges the name alone. Where links matter, ask `leads_to_secret`."""
    text = str(path).replace("\\", "/").lower()
    name = text.rpartition("/")[2]
    if _PUBLIC_NAME.match(name):
        return False
    enclosed = f"/{text}/"
    return bool(_SECRET_NAME.match(name)) or any(place in enclosed for place in _SECRET_PLACES)


def leads_to_secret(path: Path) -> bool:
    return is_secret(path) or is_secret(real_path(path))
