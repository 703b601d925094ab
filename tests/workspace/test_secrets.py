import pytest

from acp_agent.workspace.secrets import is_secret


@pytest.mark.parametrize(
    "path",
    [".env", "app/.env.local", "prod.env", "TLS.PEM", "/home/a/.ssh/config", r"C:\Users\a\.aws\config", "id_rsa"],
)
def test_likely_secrets(path):
    assert is_secret(path)


@pytest.mark.parametrize(
    "path",
    [".env.example", "/home/a/.ssh/id_rsa.pub", "src/secrets.py", "keys.md", ".env/lib/site.py", "my.ssh/config"],
)
def test_ordinary_files(path):
    assert not is_secret(path)
