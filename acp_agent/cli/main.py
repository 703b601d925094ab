"""The `acp-agent` command."""

import sys


def main() -> None:
    from acp_agent.acp.serve import serve_stdio

    if sys.stdin.isatty():
        print("acp-agent is waiting for an editor to speak ACP on stdin. See `acp-agent --help`.", file=sys.stderr)
    serve_stdio()
