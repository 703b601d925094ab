"""A coding agent for editors that speak the Agent Client Protocol.

The public names are listed in `acp_agent.api`. They load on first use, since the server's start-up
passes through this file; `__init__.pyi` shows them to type checkers.
"""

__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    if name[:1].isupper() or name == "__all__":  # an import of a submodule asks here too
        from importlib import import_module

        api = import_module("acp_agent.api")
        if name in ("__all__", *api.__all__):
            return getattr(api, name)
    raise AttributeError(f"module 'acp_agent' has no attribute {name!r}")


def __dir__() -> list[str]:
    from importlib import import_module

    return [*import_module("acp_agent.api").__all__, "__version__"]
