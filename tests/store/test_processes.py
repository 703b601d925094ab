import random
import subprocess
import sys
from contextlib import ExitStack

import pytest

from acp_agent.loop.events import MessageEnd
from acp_agent.loop.messages import AssistantMessage, ToolMessage
from acp_agent.store.database import SessionBusy

STARTER = """
import pathlib, sys
from acp_agent.store.store import Store
print(flush=True)
for line in sys.stdin:
    store = Store(pathlib.Path(line.strip()))
    store.flush(session := store.create(pathlib.Path.cwd()).id)
    print(session, flush=True)
    store.close()
"""

WORKER = """
import pathlib, sys, anyio
from acp_agent.loop.events import HistoryReplaced, MessageEnd
from acp_agent.loop.hooks import Context
from acp_agent.loop.tools import Tool
from acp_agent.store.store import Store
from tests.support.scripted import Say, ScriptedModel, play

store, session = Store(pathlib.Path(sys.argv[1])), sys.argv[2]

async def act(arguments):
    await anyio.sleep(arguments["seconds"])
    return "result " * 2000

def listen(event):
    store.record(session, event)
    store.flush(session)
    print(event.message.id if isinstance(event, MessageEnd) else "", flush=True)

async def main():
    async with store.locked(session):
        context = Context("", store.load(session).context, [Tool.from_function("act", "", {}, act)])
        while True:
            step = Say("On it.", [("act", {"seconds": 0.002}), ("act", {"seconds": 0})])
            await play(ScriptedModel(step, step), context=context, on_event=listen)
            del context.messages[:-8]
            store.record(session, HistoryReplaced(tuple(context.messages)))

anyio.run(main)
"""


def start(script, *arguments, cwd=None):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, cwd=cwd)


def test_many_processes_create_the_store_at_the_same_instant(tmp_path):
    with ExitStack() as stack:
        processes = [stack.enter_context(start(STARTER)) for _ in range(6)]
        for process in processes:
            process.stdout.readline()
        for attempt in range(8):
            for process in processes:
                print(tmp_path / str(attempt) / "sessions.db", file=process.stdin)
            ids = {process.stdout.readline().strip() for process in processes}
            assert len(ids) == 6 and all(ids)


async def test_a_kill_at_any_point_loses_no_completed_message(store, session, path, pytestconfig):
    rng, completed = random.Random(1), []
    for _ in range(8):
        with start(WORKER, path, session, cwd=pytestconfig.rootpath) as worker:
            try:
                lines = [worker.stdout.readline()]
                with pytest.raises(SessionBusy):
                    async with store.locked(session):
                        pass
                lines += [worker.stdout.readline() for _ in range(rng.randrange(150))]
            finally:
                worker.kill()
            completed += "".join([*lines, worker.stdout.read()]).split()

        async with store.locked(session):
            thread = [event.message for event in store.transcript(session) if isinstance(event, MessageEnd)]
            known = set(completed)
            assert [message.id for message in thread if message.id in known] == completed
            for messages in (thread, store.load(session).context):
                calls = [call.id for reply in messages if isinstance(reply, AssistantMessage) for call in reply.calls]
                assert calls == [message.call_id for message in messages if isinstance(message, ToolMessage)]
    assert completed
