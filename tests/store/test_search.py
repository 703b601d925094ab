import random
import re

import pytest

from acp_agent.loop.events import HistoryReplaced
from acp_agent.loop.messages import Aside, AssistantMessage, ToolCall, ToolMessage, ToolResult, UserMessage
from acp_agent.loop.tools import ToolError
from acp_agent.tools.session_search import session_search_tool
from tests.store.samples import AWKWARD, archive_beside, say
from tests.support.scripted import limited, use

LIMIT = 1000


@pytest.fixture
def earlier(store, tmp_path):
    return store.create(tmp_path).id


@pytest.fixture
def search(store, session):
    async def call(**arguments):
        text = (await use(limited(session_search_tool(store.archive(session)), LIMIT), **arguments)).text
        assert len(text.encode(errors="replace")) <= LIMIT
        return text

    return call


def ids(text):
    return [int(number) for number in re.findall(r"^\[id (\d+)\]", text, re.MULTILINE)]


def next_offset(text):
    return (found := re.search(r"with offset (\d+)", text)) and int(found[1])


def result(text, name="read"):
    return ToolMessage("call", name, ToolResult.of(text))


async def test_it_finds_other_sessions_and_the_compacted_part_but_not_the_context(
    store, session, earlier, search, tmp_path
):
    store.set_title(earlier, "Fruit", "user")
    say(store, earlier, result("quince in a result"), Aside("user", "quince aside"), result("quince", "session_search"))
    say(store, earlier, AssistantMessage((ToolCall("write", {"content": "one\nquince in a call"}),)))
    say(store, store.create(tmp_path / "elsewhere").id, "quince elsewhere")
    say(store, session, "quince folded", kept := UserMessage.of("quince in context"))
    assert len(ids(await search(query="quince"))) == 2

    store.record(session, HistoryReplaced((kept,)))
    store.flush(session)
    found = await search(query="quince")
    assert len(ids(found)) == 3 and "Hits 1-3 of 3" in found
    assert all(words in found for words in ("in a result", "in a call", "folded", 'session "Fruit"', "this session"))


async def test_what_is_out_of_reach_cannot_be_read_by_id(store, session, search, tmp_path):
    say(store, elsewhere := store.create(tmp_path / "elsewhere").id, "secret")
    (hit,), _ = archive_beside(store, elsewhere).search("secret", 0, 1)
    for wanted in (hit.id, 10**30):
        with pytest.raises(ToolError, match="No earlier message"):
            await search(id=wanted)


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("parser failing", 1),
        ("parser unheard", 2),
        ('"the parser"', 1),
        ('"parser the"', 0),
        ("pars*", 2),
        ("src/app.py:12", 1),
        ("read_file()", 1),
        ("CAFE", 1),
        ("本語", 1),
        ("*", 0),
    ],
)
async def test_queries_mean_what_they_seem_to(store, earlier, search, query, count):
    say(store, earlier, "the parser fails in src/app.py:12", "a parser calls read_file(x) at the café", AWKWARD)
    assert len(ids(await search(query=query))) == count


async def test_the_excerpt_is_where_the_words_meet(store, earlier, search):
    say(store, earlier, "quince " + "filler " * 200 + "quince jelly here " + "quince " * 50_000)
    assert "quince jelly here" in await search(query="jelly quince")


@pytest.mark.parametrize("query", ["before", "beta", "after"])
async def test_a_secret_that_an_earlier_session_stored_is_masked_before_it_is_cut(store, session, earlier, query):
    secret = "alpha-beta-" + "0123456789" * 30
    say(store, earlier, f"before {secret} after")
    tool = limited(session_search_tool(store.archive(session), lambda text: text.replace(secret, "[hidden]")), LIMIT)
    assert "before [hidden] after" in (await use(tool, query=query)).text


async def test_no_query_is_a_syntax_error(store, earlier, search):
    say(store, earlier, "text")
    rng = random.Random(1)
    pieces = [*"\"'*()^:-+{}, \0\ud800\u200b_%\\日", "NEAR(", " AND ", " OR ", " NOT ", "text", "x" * 2000]
    for _ in range(150):
        assert await search(query="a" + "".join(rng.choices(pieces, k=rng.randint(1, 12))))


async def test_hits_come_in_pages(store, earlier, search):
    say(store, earlier, *(f"quince {number} " + "padding " * 30 for number in range(130)))
    seen, offset = [], 0
    while offset is not None:
        page = await search(query="quince", offset=offset)
        seen, offset = seen + ids(page), next_offset(page)
    assert len(seen) == len(set(seen)) == 130
    with pytest.raises(ToolError, match="only 130"):
        await search(query="quince", offset=130)


async def test_a_hit_is_read_whole_in_pages_and_leads_to_its_neighbours(store, earlier, search):
    whole = "".join(f"línea {number} 😀\n" for number in range(400)) + "quince"
    say(store, earlier, "Before.", result(whole), Aside("agent", "Unseen."), "After.")
    found = await search(query="quince")
    assert "quince" in found and "línea 0 " not in found
    read, offset = "", 0
    while offset is not None:
        page = await search(id=ids(found)[0], offset=offset)
        read, offset = read + page.partition("\n")[2].rpartition("\n\n")[0], next_offset(page)
    assert read == whole
    before, after = map(int, re.findall(r"it: id (\d+)", page))
    assert "Before." in await search(id=before) and "After." in await search(id=after)


async def test_a_call_with_nothing_to_look_for_says_what_to_give(search):
    with pytest.raises(ToolError, match="`query`"):
        await search(query=" ", id=0)
