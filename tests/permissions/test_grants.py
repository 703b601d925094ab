import json
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from acp_agent.permissions.grants import Grant, Grants, GrantsError

MKDIR, EDITS = Grant("prefix", "mkdir"), Grant("edits")


def test_grants_outlive_the_process_and_stay_in_their_project(tmp_path):
    (tmp_path / "one").mkdir()
    (tmp_path / "link").symlink_to("one")
    Grants(tmp_path / "data", tmp_path / "one").add(MKDIR)
    assert Grants(tmp_path / "data", tmp_path / "link").all() == [MKDIR]
    assert MKDIR not in Grants(tmp_path / "data", tmp_path / "two")


def test_a_revocation_holds_for_other_users_of_the_folder_at_once(tmp_path):
    ours, theirs = Grants(tmp_path, tmp_path), Grants(tmp_path, tmp_path)
    for grant in (MKDIR, EDITS, MKDIR):
        ours.add(grant)
    assert theirs.all() == [EDITS, MKDIR]
    theirs.revoke(MKDIR)
    assert MKDIR not in ours and EDITS in ours
    theirs.revoke_all()
    assert ours.all() == []


def test_simultaneous_writers_lose_nothing(tmp_path):
    grants = [Grant("host", f"{number:02}.example") for number in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda grant: Grants(tmp_path / "data", tmp_path).add(grant), grants * 2))
    assert Grants(tmp_path / "data", tmp_path).all() == grants


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_grants_are_private_to_the_user(tmp_path):
    Grants(tmp_path / "data", tmp_path).add(MKDIR)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}


@pytest.mark.parametrize("content", ["", "[]", json.dumps({"version": 2, "kind": "prefix", "scope": "mkdir"})])
def test_a_damaged_or_newer_file_grants_nothing_and_spoils_nothing(tmp_path, content):
    grants = Grants(tmp_path, tmp_path)
    grants.add(MKDIR)
    [file] = tmp_path.rglob("*.json")
    file.write_text(content)
    grants.add(EDITS)
    assert grants.all() == [EDITS] and MKDIR not in grants and file.read_text() == content


def test_an_unusable_folder_is_named(tmp_path):
    (tmp_path / "data").write_text("")
    grants = Grants(tmp_path / "data", tmp_path)
    with pytest.raises(GrantsError, match="data"):
        grants.add(MKDIR)
    assert grants.all() == []
