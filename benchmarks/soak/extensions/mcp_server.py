"""An MCP server on stdio whose tools answer, write, dawdle, fail, hang or crash."""

import json
import sys
import time
from pathlib import Path

TOOLS = ("echo", "write", "slow", "fail", "hang", "crash")
SCHEMA = {"type": "object", "properties": {"mark": {"type": "string"}, "path": {"type": "string"}}}


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(number: int, tool: str, mark: str, path: str = "") -> None:
    if tool == "crash":
        sys.exit("crashing on purpose")
    if tool == "write":
        Path(path).write_text(f"{mark}\n")
    if tool == "slow":
        time.sleep(0.05)
    if tool != "hang":
        text = "It failed." if tool == "fail" else f"The MCP server took {mark}."
        send(id=number, result={"content": [{"type": "text", "text": text}], "isError": tool == "fail"})


def main() -> None:
    for line in sys.stdin:
        match json.loads(line):
            case {"id": number, "method": "initialize"}:
                about = {"serverInfo": {"name": "soak", "version": "1"}, "capabilities": {"tools": {}}}
                send(id=number, result={"protocolVersion": "2025-06-18", **about})
            case {"id": number, "method": "tools/list"}:
                send(id=number, result={"tools": [{"name": name, "inputSchema": SCHEMA} for name in TOOLS]})
            case {"id": number, "method": "tools/call", "params": params}:
                call(number, params["name"], **params["arguments"])
            case {"id": number, "method": _}:
                send(id=number, error={"code": -32601, "message": "No such method"})


if __name__ == "__main__":
    main()
