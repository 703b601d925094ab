"""A language server for text files, which reports each written mark as an error."""

import json
import re
import sys
from typing import Any


def send(**message: object) -> None:
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    sys.stdout.buffer.flush()


def receive() -> Any:
    length = 0
    while line := sys.stdin.buffer.readline().strip():
        length = int(line.split()[1]) if line.startswith(b"Content-Length") else length
    return json.loads(sys.stdin.buffer.read(length)) if length else None


def publish(document: dict[str, Any], text: str) -> None:
    if "crashes the server" in text:
        sys.exit(1)
    errors = [
        {"range": {end: {"line": number, "character": 0} for end in ("start", "end")}, "severity": 1, "message": words}
        for number, line in enumerate(text.splitlines())
        if re.match("put-", line) and (words := f"The language server dislikes {line}")
    ]
    params = {"uri": document["uri"], "version": document["version"], "diagnostics": errors}
    send(method="textDocument/publishDiagnostics", params=params)


def main() -> None:
    while (message := receive()) and message.get("method") != "exit":
        match message:
            case {"id": number, "method": "initialize"}:
                send(id=number, result={"capabilities": {"hoverProvider": True, "textDocumentSync": 1}})
            case {"id": number, "method": "textDocument/hover"}:
                send(id=number, result={"contents": "The language server knows this line."})
            case {"method": "textDocument/didOpen", "params": {"textDocument": document}}:
                publish(document, document["text"])
            case {"method": "textDocument/didChange", "params": params}:
                publish(params["textDocument"], params["contentChanges"][0]["text"])
            case {"id": number, "method": _}:
                send(id=number, result=None)


if __name__ == "__main__":
    main()
