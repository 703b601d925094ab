import json
import random
import tracemalloc
from itertools import pairwise

import pytest

from acp_agent.acp.rpc import LineSplitter, id_of
from acp_agent.json_values import to_bytes


def encode(message):
    return to_bytes(message) + b"\n"


@pytest.mark.parametrize("seed", range(40))
def test_messages_survive_any_way_of_cutting_the_bytes(seed):
    rng = random.Random(seed)
    messages = [{"t": "".join(rng.choices('a\n\r"\\é😀\u2028\0', k=rng.randrange(60)))} for _ in range(30)]
    data = b"".join(encode(message) + rng.choice([b"", b"\r\n", b" \n"]) for message in messages)
    cuts = [0, *sorted(rng.choices(range(len(data)), k=rng.randrange(200))), len(data)]
    splitter = LineSplitter(limit=100)
    lines = [line for start, end in pairwise(cuts) for line in splitter.feed(data[start:end])]
    expected = [message if len(encode(message)) - 1 <= 100 else None for message in messages]
    assert [json.loads(line) if is_whole else None for line, is_whole in lines] == expected


@pytest.mark.parametrize("seed", range(20))
def test_mangled_bytes_give_an_id_or_none_and_never_crash(seed):
    rng = random.Random(seed)
    line = bytearray(encode({"id": 1, "method": "m", "params": {"a": [1, "é"]}}))
    for _ in range(30):
        line[rng.randrange(len(line))] = rng.choice(b'{}[]",:\\\xff\x00a')
        assert isinstance(id_of(line), int | str | None)


def test_an_endless_line_is_not_held_in_memory():
    splitter, piece = LineSplitter(limit=100_000), b"x" * 50_000
    tracemalloc.start()
    assert not [line for _ in range(400) for line in splitter.feed(piece)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize("order", [("id", "method", "params"), ("params", "method", "id"), ("method", "params", "id")])
def test_an_oversized_request_keeps_its_id_wherever_that_stands(order):
    members = {"id": 7, "method": "m", "params": {"id": 1, "text": "x," * 9000, "last": {"id": 2}}}
    [(line, is_whole)] = LineSplitter(limit=10_000).feed(encode({key: members[key] for key in order}))
    assert id_of(line) == 7 and not is_whole


def test_what_is_written_is_always_valid_utf8():
    assert encode({"t": "a\ud800"}).decode() == '{"t":"a?"}\n'
