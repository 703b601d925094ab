from acp_agent.notices import GivenNotices


def test_each_subject_is_new_once():
    notices = GivenNotices()
    assert list(filter(notices.is_new, "abab")) == ["a", "b"]
