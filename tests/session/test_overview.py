import os
import threading

from acp_agent.session import prefix
from acp_agent.session.prefix import describe_project
from acp_agent.workspace.roots import Roots
from tests.support.scripted import Say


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


def test_without_the_variable_home_a_repository_of_dotfiles_is_not_the_project(project, monkeypatch):
    download = project.file("Downloads/tool/a.txt", "").parent
    project.commit("Add my dotfiles")
    del os.environ["HOME"]
    assert "dotfiles" in describe_project(Roots(download), os.environ, lambda path: False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path.replace("~", str(project.folder), 1))
    assert "dotfiles" not in describe_project(Roots(download), os.environ, lambda path: False)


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
    is_due = threading.Event()
    monkeypatch.setattr(prefix, "OVERVIEW_WAIT_SECONDS", 0)
    monkeypatch.setattr(prefix, "describe_project", lambda *_: is_due.wait(30) and "On the branch harbour.")
    async with project.agent(*[Say("Done.")] * 3) as agent:
        await agent.run("First.")
        is_due.set()
        await agent._session._runtime.prefix._gathered.wait()
        await agent.run("Second.")
        await agent.run("Third.")
    last = project.model.requests[-1]
    assert "harbour" not in last.system and str(last.messages).count("harbour") == 1
