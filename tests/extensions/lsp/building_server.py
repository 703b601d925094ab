"""A server that behaves as rust-analyzer does. Diagnostics are pulled, and a build after each save pushes more.

A pull finds each BAD, and a build finds each BAD and MOVED in the files on disk. If `.loading` exists, it answers with
nothing until `.gate` does. It notes how it was started in `.server-log`.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

lock, loaded, texts = threading.Lock(), threading.Event(), {}


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    with lock:
        sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        sys.stdout.buffer.flush()


def note(value):
    with open(".server-log", "a") as log:
        print(json.dumps(value), file=log)


def errors(text, *words):
    lines = enumerate(text.split("\n"))
    return [{"range": {"start": {"line": n, "character": 0}}, "message": line} for n, line in lines if line in words]


def wait_for_gate():
    while not os.path.exists(".gate"):
        time.sleep(0.005)


def load():
    wait_for_gate()
    loaded.set()
    send(method="experimental/serverStatus", params={"health": "ok", "quiescent": True})
    send(id="refresh", method="workspace/diagnostic/refresh")


def build():
    send(method="$/progress", params={"token": "flycheck/0", "value": {"kind": "begin"}})
    if os.path.exists(".slow-build"):
        wait_for_gate()
    for path in Path.cwd().glob("*.rs"):
        found = errors(path.read_text(), "BAD", "MOVED")
        send(method="textDocument/publishDiagnostics", params={"uri": path.as_uri(), "diagnostics": found})
    send(method="$/progress", params={"token": "flycheck/0", "value": {"kind": "end"}})


while header := sys.stdin.buffer.readline():
    while sys.stdin.buffer.readline().strip():
        pass
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    method, params = message.get("method"), message.get("params") or {}
    if method == "initialize":
        note({"arguments": sys.argv[1:], "options": params["initializationOptions"]})
        capabilities = {"textDocumentSync": {"save": {}}, "diagnosticProvider": {}}
        send(id=message["id"], result={"capabilities": capabilities})
    elif method == "initialized":
        send(id="settings", method="workspace/configuration", params={"items": [{"section": "python"}]})
        if os.path.exists(".loading"):
            if not os.path.exists(".silently"):
                send(method="experimental/serverStatus", params={"health": "ok", "quiescent": False})
            threading.Thread(target=load, daemon=True).start()
        else:
            loaded.set()
    elif method in ("textDocument/didOpen", "textDocument/didChange"):
        texts[params["textDocument"]["uri"]] = params.get("contentChanges", [params["textDocument"]])[0]["text"]
    elif method == "textDocument/didSave":
        threading.Thread(target=build, daemon=True).start()
    elif method == "textDocument/diagnostic":
        text = texts[params["textDocument"]["uri"]] if loaded.is_set() else ""
        send(id=message["id"], result={"kind": "full", "items": errors(text, "BAD")})
    elif method == "exit":
        break
    elif message.get("id") == "settings":
        note(message["result"][0])
    elif method and "id" in message:
        send(id=message["id"], result=None)
