"""The host of a URL, as rules and grants name it."""

from urllib.parse import urlsplit

_USUAL_PORTS = {"http": 80, "https": 443}


def host_of(url: str) -> str | None:
    """Includes an unusual port, since another port is another service. None unless it is an http(s) URL."""
    try:
        parts = urlsplit(url)
        name, port = (parts.hostname or "").rstrip("."), parts.port
    except ValueError:
        return None
    if not name or parts.scheme not in _USUAL_PORTS:
        return None
    name = f"[{name}]" if ":" in name else name
    return name if port in (None, _USUAL_PORTS[parts.scheme]) else f"{name}:{port}"
