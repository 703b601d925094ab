"""Takes a Markdown link off a path. Such a path is a valid string, so no schema catches it."""

import re
from urllib.parse import unquote

_PATH_KEY = re.compile(r"(?:.*_)?(?:path|file|filename|dir|directory)s?|.*(?:Path|File|Dir)s?")
_LINK = re.compile(r"(?P<folder>[^\[\]\n]*/)?\[`?(?P<label>[^\[\]`\n]+)`?\]\((?P<target>[^\n]+)\)")
_WEB = re.compile(r"https?://")


def names_a_path(key: str) -> bool:
    return _PATH_KEY.fullmatch(key) is not None


def unlinked(path: str) -> str:
    link = _LINK.fullmatch(path.strip())
    if link is None:
        return path
    folder, label, target = link["folder"] or "", link["label"], link["target"]
    if target == label or (_WEB.match(target) and target.rstrip("/").endswith(label)):  # `notes.md` looks like a host
        return folder + label
    if folder or _WEB.match(target) or not re.search(r"[./\\]", target):
        return path
    if target.startswith("file://"):
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(target.removeprefix("file://").partition("#")[0]))
    return re.sub(r"#L\d[\dL:-]*$", "", target)
