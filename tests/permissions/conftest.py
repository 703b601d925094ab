import pytest

from tests.permissions.project import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For tests that change nothing in it."""
    return Project(tmp_path_factory.mktemp("shared"))
