"""Each gate, guard and repair, seen once through the real server."""

import json
import re
import subprocess

from fakes.provider import Reply, call

JUDGE = 'critic_model = "fake/judge"\n'
FINDING = {"severity": "high", "place": "a.py:1", "harm": "It divides by zero.", "fix": "Divide by one."}
FINDINGS, CLEAN = json.dumps({"findings": [FINDING]}), '{"findings": []}'
WRITE_CODE = call("write", path="a.py", content="x = 1 / 0\n")
ONLY_REVIEW = "[gates]\nverifier_nudges = 0\ncritic_rounds = 0\n"


def verdict(word, reason="As I see it."):
    return json.dumps({"verdict": word, "reason": reason})


def todos(status):
    return call("todo_write", todos=[{"content": "Add a test", "status": status}])


def missing(count):
    return [call("read", path=f"missing{number}.txt") for number in range(count)]


def tags(world):
    """Of what the agent itself has told the model, in order."""
    return re.findall(r"^\[([a-z-]+)\] ", "\n".join(world.model.last.texts("user")), re.MULTILINE)


def test_the_gates_speak_in_order_one_at_each_stop_and_show_as_the_agents_notices(world, server, open_thread):
    plugin = server.home / "plugins" / "hook.py"
    plugin.parent.mkdir(exist_ok=True)
    plugin.write_text("def setup(plugin): plugin.add_gate(lambda run: 'First me.')")
    thread = open_thread(f'{JUDGE}code_review = "blocking"\n[gates]\ntodo_nudges = 1\nreview_rounds = 1')
    thread.prompt("/status")
    plugin.unlink()
    answers = {
        "COMPLETE": [verdict("INCOMPLETE")],
        "UNMET": [verdict("UNMET"), verdict("MET")],
        "findings": [FINDINGS, FINDINGS, *[CLEAN] * 9],
    }

    def judge(request):
        return next(each for word, each in answers.items() if word in request.system + request.text).pop(0)

    world.model.side = judge
    world.model.script(todos("pending"), WRITE_CODE)
    thread.prompt("/goal It adds up")
    assert thread.prompt() == "end_turn"
    order = ["hook", "verify", "critic", "code-review", "goal", "todos"]
    assert tags(world)[-6:] == order and len(world.model.requests) == 2 + len(order) + 1
    assert not any(f"[{tag}]" in thread.said for tag in order) and "Goal met: It adds up" in thread.said
    assert "The plugin hook" in thread.said and "not checked" in thread.said
    assert not thread.updates("user_message_chunk")
    assert {request.model for request in world.model.side_requests} == {"judge"}
    assert thread.updates("plan")[-1]["entries"][0]["content"] == "Add a test"


def test_a_judge_that_fails_blocks_nothing(world, open_thread):
    world.model.side = Reply(status=400, error="No such model.")
    world.model.script(call("list_dir"))
    thread = open_thread(JUDGE)
    assert thread.prompt() == "end_turn"
    assert "critic was skipped" in thread.said and not tags(world)


def test_a_goal_gives_up_at_its_bound(world, open_thread):
    world.model.side = verdict("UNMET")
    thread = open_thread(f"{JUDGE}[gates]\ngoal_reentries = 2")
    thread.prompt("/goal It is fast")
    assert "still not met after 2" in thread.answer_to("Do it.")
    assert len(world.model.requests) == 3


def test_advisory_review_reports_after_the_turn_and_the_model_reads_it_later(world, open_thread):
    world.model.side = FINDINGS
    world.model.script(WRITE_CODE)
    thread = open_thread(JUDGE + ONLY_REVIEW)
    assert thread.prompt() == "end_turn"
    while "divides by zero" not in thread.said:  # this client gets a notice only during a prompt
        thread.prompt("/status")
    assert len(world.model.requests) == 2 and "+x = 1 / 0" in world.model.side_requests[0].text
    thread.prompt("And now?")
    assert tags(world) == ["code-review"] and "divides by zero" in world.model.last.text


def test_tiered_verification_asks_for_a_fast_check_and_then_for_the_suite(world, open_thread):
    edits = [call("write", path=f"{name}.py", content="x = 1\n") for name in "abc"]
    script = world.file("ruff", "#!/bin/sh\n")
    script.chmod(0o755)
    world.model.script(*edits, call("bash", command="./ruff check"))
    open_thread('[gates]\ntiered_verification = "advisory"').prompt()
    assert tags(world) == ["verify", "verify"]
    assert "[verify]" in world.model.requests[3].text and "suite" in world.model.last.texts("user")[-1]


def test_repeats_are_suppressed_and_then_end_the_run(world, open_thread):
    world.model.default = call("list_dir")
    thread = open_thread()
    assert thread.prompt() == "max_turn_requests"
    assert [result.startswith("[repeat]") for result in world.model.last.results] == [False, False, True]
    assert "repeat" in thread.said


def test_a_call_that_keeps_failing_warns_and_then_blocks_its_tool(world, open_thread):
    world.file("a.txt", "here\n")
    world.model.script(*missing(1) * 5, call("read", path="a.txt"))
    thread = open_thread("[guards]\nrepeats = false")
    thread.prompt()
    assert "call failed 2 times" in thread.said and "`read` is blocked" in thread.said
    assert world.model.last.results[-1].startswith("[failures]")


def test_a_streak_of_failures_gets_checkpoints_and_then_halts(world, open_thread):
    world.model.script(*missing(9))
    thread = open_thread()
    assert thread.prompt() == "max_turn_requests"
    assert tags(world).count("recovery") == 2 and len(world.model.requests) == 8
    assert "`read` failed 8 times in a row" in thread.said


def test_rejections_are_counted_apart(world, open_thread):
    world.model.script(*(call("write", path=f"{name}.txt", content="x") for name in "abc"))
    thread = open_thread("[permissions]\ncontinue_after_rejection = true")
    thread.editor.choice = "reject"
    thread.prompt()
    assert tags(world) == ["rejections"]


def test_the_progress_monitor_the_budget_and_the_turn_limit(world, open_thread):
    world.model.script(*(call("grep", pattern=f"word{number}") for number in range(7)))
    thread = open_thread("max_turns = 7\n[guards]\nprogress_monitor = true\nstall_turns = 4")
    assert thread.prompt() == "max_turn_requests"
    assert tags(world) == ["progress", "budget", "budget", "turn-limit"] and not world.model.last.allows_tools


def test_safe_state_restores_the_green_files_with_permission(world, open_thread):
    file = world.file("a.py", "x = 1\n")
    edit = call("edit", path="a.py", old_text="1", new_text="2")
    world.model.script(call("bash", command="true"), edit, *missing(6))
    thread = open_thread('[gates]\ncheck_commands = ["true"]\n[guards]\nsafe_state = "auto"')
    thread.prompt()
    assert "safe-state" in tags(world) and file.read_text() == "x = 1\n"
    restore = thread.permission_requests[-1]["toolCall"]["content"][0]
    assert (restore["oldText"], restore["newText"]) == ("x = 2\n", "x = 1\n")


def test_slightly_wrong_calls_are_repaired_and_cut_off_ones_are_not(world, open_thread):
    world.file("a.txt", "one\ntwo\n")
    world.model.script(
        call("read_file", file_path="a.txt", limit="1", offset=None),
        Reply(calls=[("read", "{path: 'a.txt', offset: 2,}")]),
        '<tool_call>{"name": "grep", "arguments": {"pattern": "two"}}</tool_call>',
        Reply(calls=[("write", '{"path": "b.txt", "content": "half')], stop="length"),
    )
    open_thread().prompt()
    renamed, sloppy, written, cut = world.model.last.results
    assert "one" in renamed and "two" in sloppy and "[repaired]" in renamed and "[repaired]" in sloppy
    assert "a.txt" in written and "cut off" in cut and not (world.project / "b.txt").exists()


def test_a_summary_that_was_cut_off_replaces_nothing(world, open_thread):
    world.model.side = Reply("## Goal\nFix it.\n\n## Done So Far\nFound that the tokeni", stop="length")
    world.model.script(*(f"finding-{n} " + "word " * 2_000 for n in range(3)))
    thread = open_thread()
    for _ in range(3):
        thread.prompt()
    assert "cut off" in thread.answer_to("/compress")
    thread.prompt()
    assert "finding-0" in world.model.last.text


def test_a_review_reads_the_agents_edit_of_the_same_size_behind_a_filter(world, open_thread):
    world.file(".gitattributes", "*.py filter=vault\n")
    world.file("a.py", "x = 1 / 1\n")
    setup = "git init -q; git config filter.vault.clean 'tr a-z n-za-m'; touch -t 201901010000 a.py; git add ."
    commit = "git -c user.name=t -c user.email=t@example.com commit -qm one"
    subprocess.run(["sh", "-ec", f"{setup}; {commit}"], cwd=world.project, check=True)
    world.model.side = json.dumps({"findings": []})
    world.model.script(call("edit", path="a.py", old_text="/ 1", new_text="/ 0"))
    thread = open_thread(f"gates.verifier_nudges = 0\n{JUDGE}")
    thread.prompt()
    world.model.script(world.model.side)
    assert "Reviewed the uncommitted changes" in thread.answer_to("/code-review")


def test_findings_do_not_outlive_a_rewind(world, open_thread):
    subprocess.run(["git", "init", "-q", world.project], check=True)
    finding = {"severity": "high", "place": "a.py:1", "harm": "divides by zero", "fix": "do not"}
    world.model.side = json.dumps({"findings": [finding]})
    world.model.script(call("write", path="a.py", content="x = 1 / 0\n"))
    thread = open_thread(f"gates.verifier_nudges = 0\n{JUDGE}")
    thread.prompt()
    assert "divides by zero" in thread.answer_to("/code-review")
    thread.prompt("/rewind")
    thread.prompt()
    assert "divides by zero" not in world.model.last.text
