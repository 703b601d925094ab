"""What a secret looks like: the one table of patterns, and the tests that tell a secret from a placeholder.

A row is tried only where one of its anchors occurs, so a new row costs next to nothing. To keep the time linear, a
pattern that reads far must not be able to fail there again and again.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_FILLER = re.compile(r"(?i)x{4}|0{8}|\*{3}|\.{3}|…|example|your[-_ ]|change[-_]?(me|this)|placeholder|redacted")
_TEMPLATE = re.compile(r"^[$%<\[]|[{}]|[(\[]$")  # a variable, a template or a call
_FIXTURE = re.compile(r"(?i)(?:[\W\d_]|pass(?:word|wd)?|pwd?|secret|token|test|fake|my|user|admin|foo|bar|abc)*+")
_CHANGE_OF_CLASS = re.compile(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z])")


def is_filled_in(value: str) -> bool:
    """Whether it is a value at all, and not a variable or a hint at one."""
    return not (_FILLER.search(value) or _TEMPLATE.search(value))


def looks_random(value: str) -> bool:
    """Generated text changes between digits, small letters and capitals far more often than words do."""
    changes = len(_CHANGE_OF_CLASS.findall(value[:200]))
    return len(value) >= 12 and changes >= min(max(3, len(value) / 5), 8) and is_filled_in(value)


def _is_password(value: str) -> bool:
    return is_filled_in(value) and not _FIXTURE.fullmatch(value)


def _is_strong_password(value: str) -> bool:
    """Next to a name in code, a word is more likely a variable or a fixture."""
    return looks_random(value) or (bool(re.search(r"\d.*\D|\d\d", value)) and "." not in value and _is_password(value))


def _is_login(value: str) -> bool:
    user, _, password = value.partition(":")
    return looks_random(user) or (password != user and _is_password(password))


class SecretPattern(NamedTuple):
    kind: str
    anchors: str  # in small letters and apart by spaces; they are found in any case
    regex: str  # matched where the anchor starts; its group, if it has one, is the secret
    is_secret: Callable[[str], bool] = is_filled_in


def _token(kind: str, anchors: str, regex: str, is_secret: Callable[[str], bool] = is_filled_in) -> SecretPattern:
    """It starts a word, or follows an escape such as `\\n` or `%20`."""
    return SecretPattern(kind, anchors, rf"(?:(?<![A-Za-z0-9_])|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}})){regex}", is_secret)


_QUOTE = r"""(?:\\?["'`])?"""
_IS = rf"{_QUOTE}(?:[ \t]{{0,40}}(?::=|=>|[:=>])[ \t]{{0,40}}| ){_QUOTE}"  # as in code, JSON, YAML, XML or an option
_VALUE = r"""([^\s"'`\\,;&<>(){}\[\]]{8,}+[(\[]?)"""
_IN_ARGUMENTS = rf'"--[\w-]{{0,30}}(?:key|token|secret|password)",\s{{0,40}}"{_VALUE}'  # a list, as for an MCP server
_IN_QUERY = r"""(?i)(?:(?<=[;?&])|(?<=; ))[a-z]+=([^\s"'`\\;&<>()\[]+)"""  # or in a connection string
_PASSWORD_NAMES = "password passwd passphrase _pass _pwd"
_KEY_NAMES = "secret token credential apikey api-key accesskey accountkey secretkey privatekey _key _auth sig="
_KEY_NAME = rf"(?<!public)(?<!cache)(?:{_KEY_NAMES.replace(' ', '|').rstrip('=')}|password)(?:_base)?"
_KEY_IS = rf"(?:{_IS}|\s{{1,40}}value: {_QUOTE})"  # also as in a Kubernetes manifest

PATTERNS = (
    _token("github-token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"(?:gh._[A-Za-z0-9]{30,}|github_pat_\w{40,})"),
    _token("gitlab-token", "glpat- glrt- gldt- glptt-", r"gl[a-z]+-[\w-]{20,}(?:\.\w\w\.\w{9})?"),
    _token("api-key", "sk-", r"(?<!-)sk-(?=[\w-]{0,40}?(?:[A-Z]|[a-z0-9]{20}))[\w-]{20,}"),
    _token("api-key", "gsk_ xai- pplx- hf_ r8_", r"[a-z8]+[_-][A-Za-z0-9]{32,}"),
    _token("google-key", "aiza gocspx- ya29.", r"(?:AIza|GOCSPX-|ya29\.)[\w-]{28,}"),
    _token("aws-key", "akia asia", r"A[KS]IA[A-Z0-9]{16}\b"),
    _token("stripe-key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", r"(?:.k_...._|whsec_)[A-Za-z0-9]{20,}"),
    _token("slack-token", "xoxb- xoxp- xoxa- xoxs- xoxe- xapp-", r"x...-\d[A-Za-z0-9-]{16,}"),
    _token("registry-token", "npm_ pypi-age dckr_pat_", r"(?:npm_[A-Za-z0-9]{36}|(?:pypi-AgE|dckr_pat_)[\w-]{24,})"),
    _token("access-token", "dop_v1_ shpat_ lin_api_ sbp_ ntn_ hvs. atatt3", r"(?:\w+_|hvs\.|ATATT3)[\w=-]{30,}"),
    _token("sendgrid-key", "sg.", r"SG\.[\w-]{22}\.[\w-]{43}"),
    _token("private-key", "age-secret-key-", r"AGE-SECRET-KEY-1[A-Z0-9]{58}"),
    _token("jwt", "eyj", r"(?<!-)eyJ[\w-]{10,}+\.eyJ[\w-]{6,}+\.[\w-]{10,}"),
    SecretPattern("webhook", "hooks.slack.com/ /api/webhooks/", r"[\w./]{1,60}/([\w-]{20,})"),
    SecretPattern("login", "://", r"""://([^\s/"'`<>\\?,\[]{1,1000})@[\w\[$]""", _is_login),
    SecretPattern("login", "--user -u", r"""(?<= )(?:-u|--user)[ =]["']?([\w.@-]{1,99}:[^\s"'/:\[]{6,})""", _is_login),
    SecretPattern("login", "://", r"://[\w.-]{1,99}:(?!\d+/)([\w+/=#?]{8,200})@[\w.-]+[:/]", looks_random),
    SecretPattern("password", "mysql mariadb", r"""(?:mysql|mariadb)[^\n]{0,99}? -p["']?([^\s"']{6,})""", _is_password),
    SecretPattern("credential", '"--', _IN_ARGUMENTS, _is_strong_password),
    SecretPattern("credential", "?key= &key=", r"[?&]key=([\w-]{20,})", looks_random),
    SecretPattern(
        "authorization",
        "authorization",
        rf"(?i)authorization{_IS}(?:bearer|basic|token) +([\w.~+/=-]{{8,}})",
        lambda value: looks_random(value) or _is_strong_password(value.replace(".", "")),
    ),
    SecretPattern("authorization", "bearer authorization", rf"(?i)[a-z]{{6,13}}{_IS}{_VALUE}", looks_random),
    SecretPattern("cookie", "cookie", rf"""(?i)cookie{_QUOTE}: {_QUOTE}([\w.-]{{1,99}}=[^\r\n"'\\]+)""", looks_random),
    SecretPattern("password", "password= pwd=", _IN_QUERY, _is_password),
    SecretPattern("password", _PASSWORD_NAMES, rf"(?i)_?p[a-z]{{2,9}}(?! \w){_IS}{_VALUE}", _is_strong_password),
    SecretPattern("credential", f"{_KEY_NAMES} password", f"(?i){_KEY_NAME}{_KEY_IS}{_VALUE}", looks_random),
)

# A private key is masked line by line, so that line numbers hold. Either end of the block is enough to find it.
KEY_ANCHOR = "private key"
_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/]{16,}={0,2}")
MAX_KEY_LENGTH = 16_000


def key_lines(text: str) -> Iterator[re.Match[str]]:
    edges = list(_KEY_EDGE.finditer(text))
    for before, after in zip([None, *edges], [*edges, None], strict=True):
        start, end = before.end() if before else 0, after.start() if after else len(text)
        opens, closes = before and before[1] == "BEGIN", after and after[1] == "END"
        if not (opens or closes):
            continue
        window = (start, min(end, start + MAX_KEY_LENGTH)) if opens else (max(start, end - MAX_KEY_LENGTH), end)
        lines, edge = list(_KEY_LINE.finditer(text, *window)), start if opens else end
        for line in lines if opens else reversed(lines):
            if min(abs(line.start() - edge), abs(line.end() - edge)) > 200:  # the text only speaks of keys
                break
            if len(line[0]) >= 60 or looks_random(line[0]):
                edge = line.end() if opens else line.start()
                yield line
