import time

from acp_agent.workspace.listings import Listings


def test_a_folder_is_listed_again_only_if_it_may_have_changed(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    (tmp_path / "link").symlink_to("inner")
    listings, folder, made = Listings(), str(tmp_path), tmp_path.stat().st_ctime
    monkeypatch.setattr(time, "time", lambda: made)
    assert listings.of(folder) is not listings.of(folder)
    monkeypatch.setattr(time, "time", lambda: made + 60)
    first = listings.of(folder)
    assert listings.of(folder) is first and (list(first.folders), first.special) == (["inner"], ["link"])
    while tmp_path.stat().st_ctime == made:
        (tmp_path / "file").unlink(missing_ok=True)
        (tmp_path / "file").touch()
    assert sorted(listings.of(folder).names()) == ["file", "inner", "link"]
