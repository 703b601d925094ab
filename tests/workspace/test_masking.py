"""What counts as a secret. The secrets here are made up at run time, so that no scanner finds one in this file."""

import random
import string

import pytest

from acp_agent.workspace.masking.known import SecretFiles, values_in_file, values_in_variables
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.process.output import Output
from tests.support.secrets import TOKEN, made_up, private_key

WORD = made_up(20)


@pytest.mark.parametrize(
    ("kind", "form", "secret"),
    [
        ("github-token", "found {} here", TOKEN),
        ("github-token", '"a\\n{}"', "github" + "_pat_" + made_up(60)),
        ("gitlab-token", "{}", "gl" + "pat-" + WORD),
        ("api-key", "export KEY={}", "sk" + "-ant-api03-" + made_up(90)),
        ("api-key", "{}", "hf" + "_" + made_up(34)),
        ("google-key", "?key={}&a=1", "AI" + "za" + made_up(35)),
        ("aws-key", "{}", "AK" + "IA" + made_up(16).upper()),
        ("stripe-key", "{}", "sk" + "_live_" + made_up(24)),
        ("slack-token", "{}", "xo" + "xb-1234-" + WORD),
        ("registry-token", "{}", "npm" + "_" + made_up(36)),
        ("access-token", "{}", "dop" + "_v1_" + made_up(64)),
        ("sendgrid-key", "{}", f"SG.{made_up(22)}.{made_up(43)}"),
        ("jwt", "{}", f"eyJ{WORD}.eyJ{WORD}.{WORD}"),
        ("webhook", "https://hooks.slack.com/services/T01/B02/{}", made_up(24)),
        ("login", "postgres://{}@db/app", "app:sun@shine"),
        ("login", "origin\thttps://{}@host/a.git (fetch)", WORD),
        ("login", "redis://{}@db", ":sunshine"),
        ("login", "curl -u {} host", "me:sunshine"),
        ("authorization", "> Authorization: Basic {}", "dXNlcjpzdW5zaGluZQ=="),
        ("authorization", '{{"authorization": "Bearer {}"}}', WORD),
        ("cookie", "Set-Cookie: {}", f"sid={WORD}"),
        ("password", "Server=db;Password={};Port=1", "sunshine"),
        ("password", "jdbc:mysql://db/a?user=a&password={}", "sunshine"),
        ("password", "host=db password={} port=1", "sunshine42"),
        ("password", "  POSTGRES_PASSWORD: {}", "sunshine42"),
        ("credential", '"FORGE_TOKEN": "{}"', WORD),
        ("login", "postgres://app:{}@db/app", f"{WORD}/x#y"),
        ("password", "mysql -u root -p{} app", "sunshine"),
        ("credential", '["--api-key",\n  "{}"]', WORD),
        ("credential", "https://host/v1?key={}", WORD),
        ("credential", "- name: API_TOKEN\n  value: {}", WORD),
        ("credential", "X-Api-Key: {}", WORD),
        ("credential", "tool --token {}", WORD),
        ("credential", "aws_secret_access_key = {}", f"{WORD}/{WORD}"),
        ("credential", "é\ud800 AccountKey={};", f"{WORD}=="),
    ],
    ids=lambda value: value[:12].encode("ascii", "replace").decode(),
)
def test_a_secret_becomes_a_marker_that_names_its_kind(kind, form, secret):
    masker, text = Masker(), form.format(secret)
    masked = masker.mask(text)
    assert [(text[start:end], found) for start, end, found in masker.find(text)] == [(secret, kind)]
    assert f"[masked:{kind}:" in masked
    assert masker.mask(masked) == masked
    assert masker.unmasked(masked, text) == text


@pytest.mark.parametrize(
    "text",
    [
        "commit 3f2b0a3c9d1e4f5a6b7c8d9e0f1a2b3c4d5e6f70", "id: 123e4567-e89b-12d3-a456-426614174000",
        f'"integrity": "sha512-{made_up(86)}=="', f"public_key = {WORD}", "token = self.next_token2",
        "connect(user=user, password=password)", 'password = "secret123"', "password: ${DB_PASSWORD}",
        "postgres://postgres:postgres@db", "https://user:password@host", "https://${USER}:${PASS}@host",
        "ssh://git@host/a", "ghp_" + "x" * 36, "sk-ecdsa-sha2-nistp256-cert-v01@openssh.com", "max_token = 100000000",
        "Authorization: Bearer $TOKEN", "password = make_password2(raw)", "the password requirements2 apply",
        private_key().replace("RSA PRIVATE KEY", "CERTIFICATE"), "docker run -u 1000:100000 image",
    ],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_hashes_ids_code_and_plain_fixtures_are_left_alone(text):
    assert Masker().mask(text) == text


def test_masking_twice_changes_nothing_more():
    rng, masker = random.Random(2), Masker()
    for _ in range(300):
        cookie, password = ("".join(rng.choices("abcdefA1", k=12)) for _ in range(2))
        masked = masker.mask(f"Cookie: a={cookie}; password: {password}42\n")
        assert masker.mask(masked) == masked


def test_a_private_key_is_masked_line_by_line_from_either_end():
    lines = private_key().split("\n")
    numbered = [f"src/a.py:{number}:{line}" for number, line in enumerate(lines)]
    for text in ("\n".join(lines), "\\n".join(lines), "\n".join(numbered[:5]), "\n".join(numbered[5:])):
        masked = Masker().mask(text)
        assert masked.count("\n") == text.count("\n")
        assert not [line for line in lines[1:-1] if line in masked]


def test_a_secret_files_values_are_masked_anywhere_but_its_settings_are_not():
    masker = Masker()
    masker.learn(
        values_in_file(
            "export DB_LOGIN='plain-words-4711' # ours\r\nDB_PASSWORD=postgres\nNODE_ENV=development\nPORT=8000\n"
            f"AWS_REGION=ap-southeast-2\nAPI_URL=http://localhost:3000/v1\n# OLD={WORD}\nPHRASE_SECRET=correct horse\n"
            "TZ=Europe/Berlin\nTITLE=Hello, World 2\nLANG=en_US.UTF-8\n"
        )
    )
    for secret in ("plain-words-4711", WORD, "correct horse"):
        assert secret not in masker.mask(f"said {secret}.")
    assert "postgres" not in masker.mask("DB_PASSWORD=postgres")
    plain = "postgres NODE_ENV=development PORT=8000 ap-southeast-2 http://localhost:3000/v1"
    plain += " Europe/Berlin Hello, World 2 en_US.UTF-8"
    assert masker.mask(plain) == plain


def test_only_variables_with_a_secrets_name_are_known(tmp_path):
    variables = {"FORGE_TOKEN": "canary-7e21", "BUILD": "build-4711-a", "MAX_TOKENS": "4096", "KEY": str(tmp_path)}
    assert [value.text for value in values_in_variables(variables)] == ["canary-7e21"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_secret_files_are_found_at_any_depth_and_when_they_appear(tmp_path, encoding):
    (folder := tmp_path / "apps/web").mkdir(parents=True)
    files = SecretFiles([tmp_path])
    assert not files.new_values()
    (folder / ".env.local").write_text("A=plain-words-4711\r\n", encoding)
    (folder / ".env.example").write_text("A=other-words-4711\n")
    assert [value.text for value in files.new_values()] == ["plain-words-4711"]


@pytest.mark.parametrize(
    "text", [f"a {TOKEN} b\n", "a canary-words-7e21 b\n", f"x://me:{WORD}@db\n", private_key()], ids=len
)
def test_a_secret_that_a_job_prints_in_two_chunks_is_masked(text):
    masker = Masker()
    masker.learn(values_in_variables({"TOKEN": "canary-words-7e21"}))
    pieces = {text[at : at + 8] for start, end, _ in masker.find(text) for at in range(start, end - 7)}
    assert pieces
    for cut in range(1, min(len(text), 200)):
        output = Output(None, masker=masker)
        output.add(text[:cut].encode())
        said = output.take(9000, more_may_come=True)
        output.add(text[cut:].encode())
        said += output.take(9000)
        assert not [piece for piece in pieces if piece in said], cut


def test_an_unfinished_line_without_a_secret_is_not_held_back():
    output = Output(None)
    output.add(b"Listening on 8000")
    assert output.take(500, more_may_come=True) == "Listening on 8000"


@pytest.mark.parametrize("count", [100, 10_000])
def test_cutting_long_output_leaves_no_part_of_a_secret(count):
    rng = random.Random(1)
    for _ in range(5):
        output = Output(None)
        output.add(("".join(rng.choices(string.digits, k=rng.randrange(40))) + f" {TOKEN}" * count).encode())
        said = output.take(rng.randrange(500, 9000))
        assert not [at for at in range(len(TOKEN) - 5) if TOKEN[at : at + 6] in said]
