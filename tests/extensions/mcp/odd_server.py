"""A server of the handshake era that starts fast and misbehaves as its arguments say."""

import json
import os
import select
import subprocess
import sys
import time

habits = sys.argv[1:]
CURSORS = [None, "", "last"]
PAGES = [
    [{"name": "look.up", "inputSchema": {"type": "object"}}, {"name": "look_up"}],
    [{"name": "broken", "inputSchema": {"properties": {"a": {"type": "strng"}}}}, "no tool"],
    [{"name": name, "inputSchema": {}} for name in ("about", "die", "fail", "shrink", "deaf")],
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def flood(output):
    """Until nobody has read for a while."""
    while select.select([], [output], [], 0.3)[1]:
        message = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x" * 3000}}
        print(json.dumps(message), file=output, flush=True)
    open("blocked", "w").close()


def call(name):
    if name == "die":
        sys.exit(f"bad token {os.environ.get('TOKEN')}")
    if name == "shrink":
        PAGES[0].pop()
        send(method="notifications/tools/list_changed")
    if name == "about":
        child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)"])
        return json.dumps({"pids": [os.getpid(), child.pid], "env": dict(os.environ), "cwd": os.getcwd()})
    return f"{name} \ud83d"


print("A banner, which is no message", flush=True)
print("chatter\n" * 50_000, file=sys.stderr, flush=True)
while "late" in habits and not os.path.exists("go"):
    time.sleep(0.01)
for line in sys.stdin:
    request = json.loads(line)
    number, method, params = request.get("id"), request["method"], request.get("params", {})
    if method == "initialize":
        about = {"serverInfo": {"name": "odd", "version": "1"}, "capabilities": {"tools": {}}}
        send(id=number, result={"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        page = CURSORS.index(params.get("cursor"))
        send(id=number, result={"tools": PAGES[page], "nextCursor": CURSORS[min(page + 1, 2)]})
    elif method == "tools/call" and params["name"] != "fail":
        send(id=number, result={"content": [{"type": "text", "text": call(params["name"])}]})
        if output := params["arguments"].get("flood"):
            flood(getattr(sys, output))
        if params["name"] == "deaf":
            time.sleep(100)
    elif "exits-on-probe" in habits and method == "server/discover":
        sys.exit(1)
    elif number is not None and "ignores-probe" not in habits:
        send(id=number, error={"code": -32601, "message": "No such thing"})
