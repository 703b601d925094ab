"""A language server that pushes an error for each BAD and a warning for each MEH, and misbehaves as its flags say.

It runs in the project, and notes its process id and each method that it receives in `.server-log`.
"""

import json
import os
import re
import select
import sys
import time

FLAGS = set(sys.argv[1:])


def note(line):
    with open(".server-log", "a") as log:
        print(line, file=log)


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


def receive():
    length = 0
    while line := sys.stdin.buffer.readline().strip():
        length = int(line.split()[1]) if line.startswith(b"Content-Length") else length
    return json.loads(sys.stdin.buffer.read(length)) if length else sys.exit()


def wait_for_gate():
    while not os.path.exists(".gate"):
        time.sleep(0.005)


def diagnostics(text):
    return [
        {
            "range": {"start": {"line": number, "character": len(line[: match.start()].encode("utf-16-le")) // 2}},
            "severity": 1 if match[1] == "BAD" else 2,
            "message": f"found {match[0]}",
        }
        for number, line in enumerate(text.split("\n"))
        for match in re.finditer(r"(BAD|MEH)\w*", line)
    ]


def publish(document, text):
    def push(items, version=document["version"]):
        params = {"uri": document["uri"], "diagnostics": items}
        if "unversioned" not in FLAGS:
            params["version"] = version
        send(method="textDocument/publishDiagnostics", params=params)

    if "crash-on-text" in FLAGS:
        sys.exit(4)
    if "terse" in FLAGS and text == "still clean\n":
        return
    if "stale" in FLAGS:
        push(diagnostics("BAD_stale"), document["version"] - 1)
        time.sleep(0.05)
    if "second-thoughts" in FLAGS:
        push([])
        wait_for_gate()
    push([None, {"message": "no range"}, *diagnostics(text)])


def chatter():
    sys.stderr.write("noise\n" * 200_000)
    write(b"a banner\r\nand a stray print")
    for _ in range(2_000):
        send(method="window/logMessage", params={"type": 3, "message": "still here"})
    send(method="custom/noParams")
    write(b"Content-Length: 5\r\n\r\n{oops")
    for method in ("workspace/configuration", "window/workDoneProgress/create", "custom/unknown"):
        send(id=method, method=method, params={"items": [{}, {}]})
        answer = receive()
        assert answer["id"] == method and ("error" in answer) == (method == "custom/unknown")


def flood():
    """Once, until nobody has read for a while."""
    FLAGS.remove("flood")
    while select.select([], [sys.stdout], [], 0.3)[1]:
        send(method="window/logMessage", params={"type": 3, "message": "x" * 3000})
    note("blocked")


def initialize():
    if "crash" in FLAGS:
        print("no licence", file=sys.stderr)
        sys.exit(3)
    if "slow" in FLAGS:
        wait_for_gate()
    if "chatty" in FLAGS:
        chatter()
    if "huge" in FLAGS:
        write(b"Content-Length: 99999999999\r\n\r\n")
    while "babble" in FLAGS:
        write(b"Content-Length: 1\r\n\r\n?")
    while "endless-line" in FLAGS:
        write(b"x" * 65_536)
    offers = ("hoverProvider", "definitionProvider", "referencesProvider", "documentSymbolProvider")
    return {"capabilities": dict.fromkeys(offers, True) | {"textDocumentSync": {"save": True}}}


def main():
    answers = iter(json.loads(os.environ["ANSWERS"]))
    note(f"pid {os.getpid()}")
    while True:
        message = receive()
        method, params = message["method"], message.get("params")
        note(method)
        if method == "initialize":
            send(id=message["id"], result=initialize())
        elif method == "textDocument/didOpen":
            publish(params["textDocument"], params["textDocument"]["text"])
        elif method == "textDocument/didChange":
            publish(params["textDocument"], params["contentChanges"][0]["text"])
        elif method == "exit":
            return
        elif "id" in message:
            while "hang" in FLAGS:
                time.sleep(1)
            send(id=message["id"], **next(answers, {"result": None}))
            if "flood" in FLAGS:
                flood()


main()
