"""The `acp-agent` command. With no arguments it serves ACP, and loads nothing that only a terminal needs."""

import gc
import sys


def main() -> None:
    gc.disable()  # imports leave little garbage, and looking for it takes a seventh of their time
    if sys.argv[1:]:
        try:
            from acp_agent.cli.arguments import parse_arguments

            arguments = parse_arguments(sys.argv[1:])  # `--help` and a wrong flag are answered before the rest loads
            from acp_agent.cli.dispatch import perform_and_exit
        except KeyboardInterrupt:
            sys.exit(130)
        perform_and_exit(arguments)
    from acp_agent.acp.serve import serve_stdio

    if sys.stdin.isatty():
        print("acp-agent is waiting for an editor to speak ACP on stdin. See `acp-agent --help`.", file=sys.stderr)
    serve_stdio()
