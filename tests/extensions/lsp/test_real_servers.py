"""Against ruff and ty, which the development environment installs."""

import venv

import pytest

from acp_agent.loop.tools import ToolError

LIBRARY = '''class Greeter:
    def greet(self, name: str) -> str:
        """Say hello."""
        return name


wave = "😀😀"; greeter = Greeter()
'''
MAIN = 'from library import greeter\n\nprint("😀😀😀", greeter.greet("you"))\n'


@pytest.mark.parametrize("server", ["ruff", "ty"])
async def test_an_edit_lists_only_the_errors_that_it_introduced(project, server):
    project.put("a.py", "print(old_mistake)\n")
    async with project.serving(server):
        (error,) = await project.edit({"a.py": 'import os\nprint("😀", new_mistake)\nprint(old_mistake, 1)\n'})
        assert error.startswith("a.py:2:12 error: ") and "new_mistake" in error and f"[{server} " in error
        assert await project.edit({"a.py": "\n\nprint(old_mistake, 1)\n"}) == []
        assert await project.edit({"new.py": "def broken(:\n"})
        assert await project.edit({"new.py": None}) == []
    assert not project.notices


async def test_two_servers_do_not_repeat_each_other_and_a_file_lists_eight(project):
    async with project.serving("ruff", "ty"):
        errors = await project.edit({"a.py": "".join(f"print(name{n})\n" for n in range(11))})
        assert len(errors) == 9 and errors[-1] == "a.py: and 3 more"
        project.put("b.py", "import os\n\nx: int = 'text'\n")
        unused, mistyped = (await project.ask("diagnostics", path="b.py")).splitlines()
        assert unused.startswith("b.py:1:8 warning") and "[ruff F401]" in unused and "[ty " in mistyped


async def test_an_edit_is_blamed_for_breaking_another_file(project):
    async with project.serving("ty"):
        assert await project.edit({"library.py": LIBRARY, "main.py": MAIN}) == []
        (error,) = await project.edit({"library.py": LIBRARY.replace("def greet", "def hail")})
        assert error.startswith("main.py:3:14 error")
        assert await project.edit({"main.py": MAIN + "print(1)\n"}) == []


async def test_navigation_counts_characters_from_one(project):
    project.put("library.py", LIBRARY)
    project.put("main.py", MAIN)
    definition = 'library.py:7:14 wave = "😀😀"; greeter = Greeter()'
    async with project.serving("ruff", "ty"):
        assert (await project.ask("workspace_symbols", name="Greeter")).startswith("library.py:1:1 class Greeter")
        assert await project.ask("definition", path="main.py", line=3, column=14) == definition
        assert await project.ask("definition", path="main.py", line=3, name="greeter") == definition
        assert "Say hello." in await project.ask("hover", path="main.py", line=3, name="greeter.greet")
        references = await project.ask("references", path="library.py", line=2, name="greet")
        assert {row.split()[0] for row in references.splitlines()} == {"library.py:2:9", "main.py:3:22"}
        outline = (await project.ask("symbols", path="library.py")).splitlines()
        assert outline[:2] == ["1:7 class Greeter", "  2:9 method greet"] and "7:14 variable greeter" in outline
        assert await project.ask("definition", path="main.py", line=2, column=1) == "Nothing found."


async def test_changes_made_by_commands_are_seen(project):
    project.put("main.py", MAIN)
    async with project.serving("ty"):
        assert "library" in await project.ask("diagnostics", path="main.py")
        project.put("library.py", LIBRARY)
        assert await project.ask("diagnostics", path="main.py") == "No errors or warnings."
        await project.ask("symbols", path="library.py")
        project.put("library.py", "")
        assert "greeter" in await project.ask("diagnostics", path="main.py")


async def test_a_new_folder_is_seen(project):
    async with project.serving("ty"):
        await project.edit({"main.py": "x = 1\n"})
        assert await project.edit({"pkg/a.py": "from pkg.b import f\n"})
        await project.edit({"pkg/b.py": "def f(): ...\n"})
        assert await project.ask("diagnostics", path="pkg/a.py") == "No errors or warnings."


async def test_a_newly_installed_package_is_seen(project):
    venv.create(project.root / ".venv", symlinks=True)
    project.put("main.py", "import dep\n")
    async with project.serving("ty"):
        assert "dep" in await project.ask("diagnostics", path="main.py")
        project.put(next(project.root.glob(".venv/lib/*/site-packages")) / "dep/__init__.py", "")
        assert await project.ask("diagnostics", path="main.py") == "No errors or warnings."


async def test_a_moved_file_is_not_blamed_for_its_old_errors(project):
    project.put("old.py", text := "a = 1\nprint(old_mistake)\n")
    async with project.serving("ruff"):
        (error,) = await project.edit({"old.py": None, "new.py": f"{text}print(new_mistake)\n"})
        assert "new_mistake" in error


async def test_a_linter_alone_says_that_it_cannot_navigate(project):
    project.put("main.py", MAIN)
    async with project.serving("ruff"):
        with pytest.raises(ToolError, match="offers references"):
            await project.ask("references", path="main.py", line=1, name="greeter")
