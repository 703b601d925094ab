import pytest
from pydantic import ValidationError

from acp_agent.compaction.history import prune
from acp_agent.compaction.settings import CompactionSettings
from acp_agent.compaction.sizes import clip, clip_result
from acp_agent.compaction.summarizer import SummaryRecord, accept, first_chunk
from acp_agent.loop.messages import AssistantMessage, Image, Text, ToolCall, ToolResult, UserMessage
from acp_agent.settings_schema import validate


def test_the_thresholds_must_be_in_order():
    with pytest.raises(ValidationError, match="set them together"):
        validate(CompactionSettings, {"fold_at": 0.85})


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "The user wants a parser, and it is half done.",
        "## Goal\nWrite a parser.",
        "## Goal\nWrite a parser.\n## Goal\nAnd test it.",
        "## Goal\nWrite a parser.\n## Weather\nIt is sunny.",
        "## Goal\nWrite a parser.\n## Constraints\n- None.\n## Done So Far\nNothing yet\n## Key Decisions\n(N/A)",
        "## Goal\n...\n## Constraints\n_None specified._\n## Relevant Files\n\n## Remaining Work\nTBD",
        "<think>\n## Goal\nWrite a parser.\n## Active Task\nThe lexer.\n</think>Sorry.",
    ],
)
def test_a_stub_is_no_summary(answer):
    assert accept(answer, 4_000) is None


def test_a_summary_is_tidied():
    answer = (
        "Sure!\r\n## **goal**:\r\n写一个解析器\r\n## Constraints\nNone\n## Done so far\n[CONTEXT COMPACTION] is in x.py"
    )
    assert accept(answer, 4_000) == "## Goal\n写一个解析器\n\n## Done So Far\n[context compaction] is in x.py"


def test_a_runaway_section_does_not_cost_the_others():
    summary = accept(f"## Done So Far\n{'again and ' * 9_000}\n## Remaining Work\nTest the lexer.", 2_000)
    assert len(summary) < 2_100 and summary.endswith("## Remaining Work\nTest the lexer.")


@pytest.mark.parametrize("text", ["x" * 5_000, "😀é" * 2_000, "line\n" * 2_000, "\ud800" * 3_000])
def test_cuts_respect_bytes(text):
    clipped = clip(f"start{text}end", 500)
    assert len(clipped.encode()) <= 500 and clipped.startswith("start") and clipped.endswith("end")
    chunk = first_chunk(text, 499)
    assert text.startswith(chunk) and 490 < len(chunk.encode(errors="replace")) <= 499


def test_clipping_a_result_spares_its_remarks_images_and_status():
    image = Image("AAAA", "image/png")
    result = clip_result(ToolResult((Text("x" * 9_000), Text("A remark."), image), "error", exit_code=2), 1_000, "")
    assert len(result.text) <= 1_000 and result.content[1:] == (Text("A remark."), image)
    assert (result.status, result.exit_code) == ("error", 2)
    assert len(clip_result(ToolResult((Text("tiny"),) * 5_000), 1_000, "").text) <= 1_000


def test_pruning_shortens_arguments_once_and_keeps_the_call():
    call = ToolCall("write", {"path": "a.py", "content": "x" * 9_000}, state={"signature": "s"})
    reply = AssistantMessage((Text("Writing."), call))
    pruned = prune(reply)
    (short,) = pruned.calls
    assert (short.id, short.state, short.arguments["path"]) == (call.id, call.state, "a.py")
    assert len(short.arguments["content"]) <= 600 and pruned.id != reply.id and prune(pruned) is pruned


def test_the_newest_words_are_kept_first_and_a_paste_evicts_nothing():
    said = ["oldest " * 300, "Use tabs.", "a" * 3_000, "paste " * 2_000, "b" * 2_000]
    record = SummaryRecord().updated([UserMessage.of(text) for text in said], "", 6_000)
    assert (record.words, record.omitted) == ([said[1], said[2], said[4]], 2)
    later = SummaryRecord(**record.note([]).data).updated([UserMessage.of("c" * 2_000)], "", 6_000)
    assert (later.words, later.omitted) == ([said[1], said[4], "c" * 2_000], 3)


def test_a_mentioned_file_is_not_the_users_words():
    sent = ({"type": "text", "text": "Fix"}, {"type": "resource", "resource": {"uri": "file:///a.py", "text": "x"}})
    message = UserMessage((Text("Fix"), Text("x" * 9_000)), as_sent=sent)
    assert SummaryRecord().updated([message], "", 6_000).words == ["Fix\nfile:///a.py"]
