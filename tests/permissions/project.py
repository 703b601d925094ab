"""A small project with secrets and links in it, and a policy over it. No command is ever run."""

from acp_agent.loop.proposals import Allow, Deny, FileChange, Location, Proposal
from acp_agent.permissions.grants import Grants
from acp_agent.permissions.paths import PathClassifier
from acp_agent.permissions.policy import Policy
from acp_agent.permissions.settings import PermissionSettings
from acp_agent.settings_schema import field_types, validate
from acp_agent.workspace.roots import Roots

FILES = """
    outside/notes.txt data/keys.json data/logs/1.log second/b.txt
    project/a.txt project/b.txt project/.env project/.env.example project/.git/HEAD project/src/main.py
    project/src/deep/util.py project/docs/guide.md project/certs/server.pem project/certs/README project/odd/-o
    project/bare/HEAD project/bare/config project/links/plain.txt project/node_modules/pkg/test.key
"""
LINKS = {
    "links/secret.txt": "../.env",
    "links/away.txt": "../../outside/notes.txt",
    "links/inside.txt": "../a.txt",
    "away": "../outside",
    "shortcut": "src/deep",
    "hooks": ".git",
}


class Project:
    def __init__(self, base):
        self.base, self.dir = base, base / "project"
        for name in FILES.split():
            (base / name).parent.mkdir(parents=True, exist_ok=True)
            (base / name).write_text("text\n")
        (self.dir / ".gitignore").write_text("node_modules/\ncerts/\n")
        for name, target in LINKS.items():
            (self.dir / name).symlink_to(target)
        self.roots = Roots(self.dir, [base / "second"])
        self.grants = Grants(base / "data", self.dir)
        self.readable = [base / "data/logs"]

    def policy(self, **options):
        rules = {kind: options.pop(kind) for kind in field_types(PermissionSettings) if kind in options}
        classifier = PathClassifier(self.roots, lambda: self.readable, [self.base / "data"])
        return Policy(classifier, validate(PermissionSettings, rules), self.grants, **options)

    def judge(self, call, mode="ask", restriction=None, *, has_sandbox=False, **options):
        return self.policy(**options).judge(*call, mode, restriction, has_sandbox=has_sandbox)

    def verdict(self, call, mode="ask", restriction=None, **options):
        return {Allow: "allow", Deny: "deny"}.get(type(self.judge(call, mode, restriction, **options)), "ask")

    def read(self, name, tool="read", kind="read"):
        return tool, Proposal(f"Read {name}", kind, locations=(Location(str(self.dir / name)),))

    def edit(self, *names, tool="edit", old="a\n", new="b\n"):
        return tool, Proposal(
            "Edit", "edit", changes=tuple(FileChange(str(self.dir / name), old, new) for name in names)
        )


def bash(command, **more):
    return "bash", Proposal(command, "execute", command=command, **more)


def fetch(url):
    return "web_fetch", Proposal(url, "fetch", url=url)


def other(tool, kind="other"):
    return tool, Proposal(tool, kind)
