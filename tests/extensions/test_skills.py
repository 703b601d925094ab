import subprocess
import sys

import pytest

from acp_agent.extensions.commands import MAX_LISTING_BYTES, find_commands, find_skills, skill_tool, skills_section
from acp_agent.loop.tools import ToolError
from tests.support.scripted import limited, use


def skill(description="Does it.", body="The steps.", more=""):
    return f"---\ndescription: {description}\n{more}---\n{body}\n"


def test_every_place_is_searched_and_the_nearest_wins(places, put):
    put("repo/app/.agents/skills/pdf/SKILL.md", skill("nearest"))
    put("repo/.claude/skills/pdf/SKILL.md", skill("farther"))
    put("repo/.claude/skills/office/sheets/skill.md", skill(more="name: Spread Sheets\n"))
    put("repo/.claude/skills/office/sheets/examples/SKILL.md", skill())
    put("config/skills/mine/SKILL.md", b"\xef\xbb\xbf" + skill().replace("\n", "\r\n").encode())
    put("home/.agents/skills/shared/SKILL.md", skill())
    skills, problems = find_skills(places)
    assert [each.name for each in skills] == ["pdf", "Spread-Sheets", "mine", "shared"] and "same name" in problems[0]
    assert skills[0].description == "nearest" and skills[0].path.parent == places.cwd / ".agents/skills/pdf"


def test_a_malformed_skill_is_named_once_and_skipped(places, put):
    put("repo/.agents/skills/good/SKILL.md", skill())
    bad = put("repo/.agents/skills/bad/SKILL.md", "# No front matter")
    put("repo/.claude/skills", link="repo/.agents/skills")
    put("repo/.agents/skills/loop", link="repo/.agents/skills")
    skills, (problem,) = find_skills(places)
    assert [each.name for each in skills] == ["good"] and str(bad) in problem and "description" in problem


def test_a_projects_link_cannot_bring_in_an_outside_folder(places, put):
    put("private/SKILL.md", skill())
    put("repo/.agents/skills/linked", link="private")
    skills, (problem,) = find_skills(places)
    assert not skills and "acp-agent trust" in problem
    put("config/skills/linked", link="private")
    assert ["/private" in each.body for each in find_skills(places)[0]] == [True]


async def test_the_prompt_has_the_description_and_the_tool_the_body(places, put):
    path = put("config/skills/pdf/SKILL.md", skill("Fills forms.", "Run fill.py.\n" * 100))
    skills, _ = find_skills(places)
    assert "- pdf: Fills forms." in skills_section(skills) and "fill.py" not in skills_section(skills)
    whole = (await use(limited(skill_tool(skills, lambda guards: None), 9999), name="/PDF")).text
    assert whole.count("Run fill.py.") == 100 and str(path.parent) in whole
    cut = (await use(limited(skill_tool(skills, lambda guards: None), 600), name="pdf")).text
    assert len(cut) <= 600 and f"Read {path} for the rest" in cut
    with pytest.raises(ToolError, match="The skills are: pdf"):
        await use(limited(skill_tool(skills, lambda guards: None), 9999), name="word")


async def test_a_skill_may_be_for_the_user_or_the_model_alone(places, put):
    put("config/skills/deploy/SKILL.md", skill(body="Ship $ARGUMENTS.", more="disable-model-invocation: true\n"))
    put("config/skills/lore/SKILL.md", skill(more="user-invocable: False\n"))
    skills, _ = find_skills(places)
    (command,), _ = find_commands(places, skills)
    assert command.name == "deploy" and command.expand("v2").endswith("Ship v2.")
    assert "lore" in skills_section(skills) and "deploy" not in skills_section(skills)
    with pytest.raises(ToolError):
        await use(limited(skill_tool(skills, lambda guards: None), 9999), name="deploy")


@pytest.mark.parametrize(("count", "all_fit"), [(40, True), (300, False)])
def test_the_section_is_bounded(places, put, count, all_fit):
    for number in range(count):
        put(f"config/skills/s{number:03}/SKILL.md", skill("long " * 300))
    section = skills_section(find_skills(places)[0])
    assert len(section.encode()) < MAX_LISTING_BYTES + 300
    assert (f"s{count - 1:03}" in section) == all_fit == ("more are not listed" not in section)


def test_long_descriptions_share_what_the_short_ones_leave(places, put):
    for number in range(20):
        put(f"config/skills/s{number:02}/SKILL.md", skill("x" * (1000 if number % 2 else 60)))
    lengths = {line.count("x") for line in skills_section(find_skills(places)[0]).splitlines()[2:]}
    assert len(lengths) == 2 and min(lengths) == 60 and 700 < max(lengths) < 1000


def test_a_skill_knows_its_folder(places, put):
    path = put("config/skills/pdf/SKILL.md", skill(body="Run ${CLAUDE_SKILL_DIR}/fill.py."))
    assert f"Run {path.parent}/fill.py." in find_skills(places)[0][0].body


def test_a_command_outranks_a_skill_of_its_name(places, put):
    put("config/skills/ship/SKILL.md", skill())
    put("config/commands/ship.md", "The command.")
    (command,), _ = find_commands(places, find_skills(places)[0])
    assert command.body == "The command."


def test_plain_files_load_no_heavy_library(places, put):
    put("config/skills/pdf/SKILL.md", skill())
    script = """
import pathlib, sys
from acp_agent.extensions import instructions
from acp_agent.extensions import folders
from acp_agent.extensions import commands
folder = pathlib.Path(sys.argv[1])
print(len(commands.find_skills(folders.ExtensionFolders(folder, folder))[0]), {"yaml", "jsonschema"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, places.config_dir], text=True) == "1 set()\n"


@pytest.mark.parametrize("folder", ["repo/.acp-agent", "repo/.github", "repo/.cursor", "home/.codex"])
def test_other_agents_folders_and_when_to_use_are_read(places, put, folder):
    put(f"{folder}/skills/pdf/SKILL.md", skill("Fills forms.", more="when_to_use: For taxes.\n"))
    assert [each.description for each in find_skills(places)[0]] == ["Fills forms. For taxes."]
