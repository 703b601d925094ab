import pytest

from acp_agent.extensions.folders import ExtensionFolders


@pytest.fixture
def places(tmp_path):
    """A repository at `repo`, worked on from `repo/app`."""
    for folder in ("repo/.git", "repo/app", "config", "home"):
        (tmp_path / folder).mkdir(parents=True)
    return ExtensionFolders(tmp_path / "repo/app", tmp_path / "config", home=tmp_path / "home")


@pytest.fixture
def put(tmp_path):
    """Writes text or bytes under tmp_path, or with `link` makes a link to another name there."""

    def put(name, content="", *, link=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if link:
            path.symlink_to(tmp_path / link)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return put
