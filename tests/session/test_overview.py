import os

import anyio

from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.session import overview
from acp_agent.session.overview import ProjectOverview, describe_project
from acp_agent.workspace.roots import Roots


def describe(project):
    return describe_project(Roots(project.folder), os.environ, lambda path: path.name == "denied.txt")


def test_it_names_the_branch_the_changes_the_commits_and_the_top_level(project):
    project.file("src/a.py", "old")
    project.commit("Add the first file")
    project.git("switch", "-c", "harbour")
    project.file("src/a.py", "newer")
    project.file("denied.txt", "")
    text = describe(project)
    assert all(each in text for each in ("Branch: harbour", "M src/a.py", "Add the first file", "Top level: src/"))
    assert "denied.txt" not in text


def test_it_stays_near_a_kilobyte(project):
    project.git("init")
    for number in range(300):
        project.file(f"a-long-file-name-{number}.txt", "")
    assert len(text := describe(project)) < 1200 and "more" in text


def test_it_runs_nothing_that_the_repository_names(project):
    path = project.file("a.txt", "old")
    project.file(".gitattributes", "* filter=a=b\n")
    project.commit("First")
    marker = project.home.with_name("ran")
    for setting in ("core.fsmonitor", "filter.a=b.clean", "filter.a=b.process", "gpg.program", "core.pager"):
        project.git("config", setting, f"touch {marker} #")
    project.git("config", "filter.a=b.required", "true")
    path.write_text("new")  # of the same size, so git has to read it
    assert "through a filter): a.txt" in describe(project) and not marker.exists()


async def test_a_slow_overview_follows_as_a_note(project, monkeypatch):
    monkeypatch.setattr(overview, "WAIT_SECONDS", 0)
    project.file("a.txt", "")
    run = Run(Context(), "test/model", None, Hooks())
    async with anyio.create_task_group() as tasks:
        slow = ProjectOverview(Roots(project.folder), os.environ, lambda _: False, tasks.start_soon)
        assert await slow.section() == ""
    (note,) = await slow.get_steering_messages(run)
    assert "a.txt" in note.text and not await slow.get_steering_messages(run)
