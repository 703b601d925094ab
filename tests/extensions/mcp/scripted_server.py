"""A server of the handshake era. Its argument is a JSON file that gives the result of each method.

A result that is a string is printed as it is, with ID replaced by the request's id. Under "ask", the file may give a
request to send before each tool call is answered; the call's result is then the answer to that.
"""

import json
import sys
from pathlib import Path

script = json.loads(Path(sys.argv[1]).read_text())
about = {"serverInfo": {"name": "scripted", "version": "1"}, "capabilities": {"tools": {}}}
script["initialize"] = {"protocolVersion": "2025-11-25", **about, **script.get("initialize", {})}
script.setdefault("tools/list", {"tools": [{"name": "ping"}]})


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def echo(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


for line in sys.stdin:
    request = json.loads(line)
    number, method = request.get("id"), request.get("method")
    if number is None or method is None:
        continue
    if method == "tools/call" and "ask" in script:
        send(id="question", method="elicitation/create", params=script["ask"])
        answer = json.loads(sys.stdin.readline())
        send(method="notifications/elicitation/complete", params={"elicitationId": "theirs"})
        send(id=number, result=echo(answer.get("result") or answer))
    elif isinstance(result := script.get(method), str):
        print(result.replace("ID", str(number)), flush=True)
    elif method == "prompts/get":
        text = {"type": "text", "text": f"Triage {json.dumps(request['params']['arguments'])}"}
        send(id=number, result={"messages": [{"role": "user", "content": text}]})
    elif result is not None or method == "tools/call":
        send(id=number, result=result or echo([request["params"]["name"], request["params"]["arguments"]]))
    else:
        send(id=number, error={"code": -32601, "message": "No such thing"})
