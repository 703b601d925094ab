"""The one policy for every tool. It asks nobody and changes nothing.

The first of these that applies decides: a deny rule; read-only mode or a sub-agent's restriction; an ask rule; the
sandbox; full access; an unusual path, which asks unless a rule names it; an allow rule, the mode or a grant.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from acp_agent.commands import analyze
from acp_agent.commands.words import UncheckableError
from acp_agent.git.runner import GitError
from acp_agent.loop.proposals import Access, Allow, Deny, Proposal, SandboxProfile
from acp_agent.permissions.grants import Grant, Grants, always_label
from acp_agent.permissions.ignore_files import IgnoreRule
from acp_agent.permissions.paths import OUTSIDE, PROTECTED, SECRET, PathClassifier, is_lifted_by
from acp_agent.permissions.rule_syntax import RuleMeaning
from acp_agent.permissions.rules import JudgedCall, Rule, rules_from
from acp_agent.permissions.settings import UNREADABLE_FILE, Mode, PermissionSettings
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.secrets import PathRules, is_secret

if TYPE_CHECKING:
    from acp_agent.commands.analysis import Analysis, CommandStep

Restriction: TypeAlias = Literal["read-only", "no-edits"]

_GIT_OUTSIDE = "it runs outside the sandbox with your keys and logins, but its hooks run inside"
_GIT_EDITS = {"mv", "rm", "restore", "checkout"}  # these change the files that they name
_THE_LINE = Grant("line")  # stands for a grant for the whole command line
_UNCHECKED_FILES = "it reaches too many files to check where they lead"
_UNCHECKED_GIT_OUTPUT = "the files that git would print cannot be checked"


class Ask(NamedTuple):
    why: str = ""
    grants: tuple[Grant, ...] = ()  # what "always allow" would store; with them, the same call would not ask
    sandbox: SandboxProfile | None = None  # where the command runs if the user allows it


Verdict: TypeAlias = Allow | Deny | Ask


class Policy:
    def __init__(
        self,
        classifier: PathClassifier,
        settings: PermissionSettings,
        grants: Grants,
        *,
        is_foreign: Callable[[str], bool] = lambda _: False,
        embedder_tools: Collection[str] = (),
        trusted: bool = False,
        outside: Sequence[str] = (),
    ) -> None:
        self.settings, self.grants = settings, grants
        self.own_names: dict[str, Sequence[str]] = {}  # of each MCP tool whose name had to be adapted
        self._classifier, self._roots = classifier, classifier.roots
        self._is_foreign, self._trusted = is_foreign, trusted
        self._is_added: Callable[[str], bool] = lambda name: name in embedder_tools or is_foreign(name)
        self._read = partial(rules_from, roots=self._roots, is_added_tool=self._is_added, own_names=self.own_names)
        self._allow = self._read(settings.allow, allows=True)
        self._ignored = IgnoreRule(self._roots)
        self._lasting = self._read(settings.deny, allows=False), self._read(settings.ask, allows=False)
        self._outside = [Rule(line, RuleMeaning("bash", line), self._roots, allows=True) for line in outside]
        self.begin_prompt()

    def begin_prompt(self) -> None:
        """Lift what `forbid` added, and read the ignore files anew."""
        self._ignored.forget()
        self._deny, self._ask = [self._ignored, *self._lasting[0]], self._lasting[1]
        self.forbid(())

    def forbid(self, rules: Iterable[str]) -> None:
        """Add deny rules until the next prompt."""
        deny: list[Rule] = [*self._deny, *self._read(rules, allows=False)]
        self._ask = [*self._ask, *(rule for rule in deny if rule.meaning.is_guess)]
        self._deny = [rule for rule in deny if not rule.meaning.is_guess]
        self._read_rules = [rule for rule in (*self._deny, *self._ask) if rule.hides_files]
        self._edit_rules = [rule for rule in (*self._deny, *self._ask) if rule.subject and rule.is_for("edit")]

    def judge(
        self,
        tool: str,
        proposal: Proposal,
        mode: Mode,
        restriction: Restriction | None = None,
        *,
        has_sandbox: bool = False,
        environ: Mapping[str, str] = os.environ,
        arguments: Mapping[str, object] | None = None,
    ) -> Verdict:
        """`environ` is what a command would get, for a proposal that carries no analysis."""
        call = self._describe(tool, proposal, environ, only_rules=mode == "full-access" and not restriction)
        # In auto mode a command may have written any program in the project, so trust does not extend to those.
        call.trusted = self._trusted and mode != "auto"
        call.arguments = arguments or {}
        sandbox = _sandbox_for(call, mode, restriction) if has_sandbox else None
        if sandbox == "git-outside" and any(_GIT_EDITS.intersection(step.command.argv) for step in call.steps):
            call.writes |= call.mentions  # no mount enforces the rules for editing there
        if rule := call.first_covering(self._deny):
            text, covered = rule.text, "this call"
            if rule.subject and (path := call.path_covered_by(rule)):
                text, covered = rule.text_for(path), self._roots.display(path)
            return Deny(prompt("permissions/denied_by_rule", rule=text, covered=covered))
        may_change_something = bool(call.access) if sandbox == "read-only" else not call.is_read_only
        if may_change_something:
            if restriction == "read-only" or (restriction and call.category not in ("command", "network")):
                return Deny(prompt("permissions/restricted"))
            if mode == "read-only":
                return Deny(prompt("permissions/read_only"))
        if sandbox and sandbox != "read-only":
            if (call.access and call.access.outside) or self._is_listed_outside(call):
                return self._leaving_sandbox(call)
            if call.analysis and call.analysis.git.place == "mixed":
                return Deny(prompt("permissions/git_alone"))
        elif call.category == "edit" and proposal.access:  # a file that a command may have planted
            return Ask(f"it {PROTECTED}")
        if sandbox:
            verdict = self._in_sandbox(call, sandbox)
            return Allow(sandbox=sandbox) if isinstance(verdict, Allow) else verdict._replace(sandbox=sandbox)
        if why := self._reason_in_rules(call) or self._indirect_read(call):
            return Ask(why)
        return Allow() if mode == "full-access" else self._by_category(call, mode)

    def hides(self, path: Path) -> bool:
        """Whether a search has to skip this file, because reading it would be denied or would ask."""
        real = real_path(path)
        is_ruled = any(rule.matches_path(path, real) for rule in self._read_rules)
        return is_ruled or (self._classifier.is_private(real) and bool(self._classifier.listing_risk(real, real)))

    def allows_secret(self, path: Path) -> bool:
        """Whether an allow rule names this secret file."""
        return self._is_allowed(["read"], path, SECRET)

    def may_mention(self, path: Path) -> bool:
        """The user chose to mention the file, so only a deny rule can keep it out."""
        real = real_path(path)
        return not any(rule in self._deny and rule.matches_path(path, real) for rule in self._read_rules)

    def may_attach(self, path: Path) -> bool:
        """Whether an editor may send the file by itself: only if reading it would not even ask."""
        return not (self.hides(path) or self._classifier.reading_risk(path, real_path(path)))

    def path_rules(self) -> PathRules:
        """What ask and deny rules leave of each real path in the sandbox. Blocks."""
        rules = [rule for rule in (*self._read_rules, *self._edit_rules) if rule is not self._ignored]
        fragments = {each for rule in rules for each in rule.path_fragments}
        return PathRules(self._path_rule, fragments, [rule.text for rule in rules], self._ignored.forget)

    def _path_rule(self, real: Path) -> Literal["hidden", "read-only"] | None:
        if any(rule.matches_path(real, real, for_command=True) for rule in self._read_rules):
            return "hidden"
        return "read-only" if any(rule.matches_path(real, real) for rule in self._edit_rules) else None

    def _describe(self, tool: str, proposal: Proposal, environ: Mapping[str, str], *, only_rules: bool) -> JudgedCall:
        """With `only_rules`, nothing slow is worked out unless a rule needs it."""
        line, start = proposal.command, self._roots.cwd / (proposal.cwd or "")
        analysis = None if line is None or self._is_added(tool) else proposal.analysis  # trust only our own
        if line is not None and not (analysis and (analysis.line, analysis.start) == (line, start)):
            analysis = analyze(line, start, self._roots, environ)
        call = JudgedCall(tool, proposal, self._roots.cwd, analysis, self._is_foreign(tool))
        if analysis:
            call.git_program = None if self._trusted or only_rules else analysis.program_run_by_git()
            call.unchecked += [_UNCHECKED_FILES] if analysis.has_unchecked_files else []
            self._add_printed_files(call, analysis, only_rules)
        return call

    def _add_printed_files(self, call: JudgedCall, analysis: "Analysis", only_rules: bool) -> None:
        """The links and restricted files that a search or git would print. The project's own secrets are masked."""
        classifier = self._classifier
        for search in analysis.searches:
            stays_in_project = not search.how.follows_links and classifier.is_all_project(search.start)
            if (stays_in_project or only_rules) and not self._has_read_rules():
                continue
            try:
                for folder, names, links in search.walk(lambda link: classifier.listing_risk(link, real_path(link))):
                    if classifier.is_all_project(folder):
                        names = [name for rule in self._read_rules for name in rule.suspects(folder, names)]
                    call.reads.update(links, filter(self._is_restricted, map(folder.joinpath, names)))
            except UncheckableError:
                call.unchecked.append(_UNCHECKED_FILES)
        for listing in analysis.git_listings if analysis.git_listings and self._has_read_rules() else ():
            try:
                files = set(filter(self._is_restricted, listing.files(analysis.git_in(listing.folder))))
            except GitError:
                call.unchecked.append(_UNCHECKED_GIT_OUTPUT)
                continue
            if listing.kind == "printed":
                call.reads |= files
            elif files:
                call.unchecked.append(_UNCHECKED_GIT_OUTPUT)

    def _is_restricted(self, real: Path) -> bool:
        is_ruled = any(rule.matches_path(real, real, for_command=True) for rule in self._read_rules)
        return is_ruled or (is_secret(real) and not self._roots.contains(real)) or self._classifier.is_private(real)

    def _has_read_rules(self) -> bool:
        """The first use in a prompt may walk the project."""
        return any(rule.is_in_use() for rule in self._read_rules)

    def _reason_in_rules(self, call: JudgedCall) -> str | None:
        if rule := call.first_covering(self._ask):
            if rule.text == UNREADABLE_FILE:
                return "a settings file that may hold rules cannot be read"
            return f"your rule {rule.text} {'is unclear and may cover it' if rule.meaning.is_guess else 'asks'}"
        is_unknown = call.analysis and call.analysis.has_unknown_programs
        hides_program = is_unknown and any(rule.is_for(call.tool) for rule in (*self._deny, *self._ask))
        hides_file = call.unchecked and self._has_read_rules()
        return "it cannot be checked against your rules" if hides_program or hides_file else None

    def _indirect_read(self, call: JudgedCall) -> str | None:
        """Why a command may pass on a file that rules hide. It is a guess, so it asks. The sandbox needs none."""
        if not (call.analysis and call.steps and self._has_read_rules()):
            return None
        try:
            for search in call.analysis.indirect_searches():
                for folder, names, _ in search.walk(lambda link: False):
                    files = (folder / name for rule in self._read_rules for name in rule.suspects(folder, names))
                    if file := next((each for each in files if self._path_rule(each) == "hidden"), None):
                        return f"it may read {self._roots.display(file)}, which your rules hide"
        except (UncheckableError, GitError):
            return _UNCHECKED_FILES
        return None

    def _is_listed_outside(self, call: JudgedCall) -> bool:
        has_steps = call.analysis and call.analysis.understood and call.steps
        return bool(has_steps) and all(_is_listed(call, step, self._outside) for step in call.steps)

    def _leaving_sandbox(self, call: JudgedCall) -> Verdict:
        """No grant and no allow rule lets a command out. Only the setting `sandbox.outside` does."""
        why = self._reason_in_rules(call) or self._indirect_read(call) or next((w for w, _ in self._risks(call)), None)
        if not why and self._is_listed_outside(call):
            return Allow()
        return Ask(because("it runs outside the sandbox, with all your rights", why))

    def _in_sandbox(self, call: JudgedCall, sandbox: SandboxProfile) -> Allow | Ask:
        outside = _GIT_OUTSIDE if sandbox == "git-outside" else ""
        if (why := self._reason_in_rules(call)) or call.access:
            return Ask(because(why, _access_wanted(call.access) if call.access else "", outside))
        if outside:
            return self._about_risks(call, outside) or self._unless_granted(call, self._git_grants(call), outside)
        return self._unless_granted(call, [_THE_LINE] if sandbox == "git" else [], "all of it can change git's data")

    def _git_grants(self, call: JudgedCall) -> Iterator[Grant]:
        """No allow rule, and no grant from another mode, lets a command use the user's login or change settings."""
        for step in call.steps:
            if (scopes := step.login_scopes(self._roots)) is None:
                yield from self._step_grants(call, [step])
            else:
                yield self._stored_or_last([Grant("login", scope) for scope in scopes])

    def _step_grants(self, call: JudgedCall, steps: Iterable["CommandStep"]) -> Iterator[Grant]:
        """One for each step that no allow rule covers."""
        rules = [rule for rule in self._allow if rule.is_for(call.tool)]
        for step in steps:
            if not _is_listed(call, step, rules):
                yield self._stored_or_last([Grant(*each) for each in step.scopes(self._roots, trusted=call.trusted)])

    def _stored_or_last(self, grants: Sequence[Grant]) -> Grant:
        """A stored grant among those that would do, or else the one to offer."""
        return next((grant for grant in grants if grant in self.grants), grants[-1] if grants else _THE_LINE)

    def _by_category(self, call: JudgedCall, mode: Mode) -> Verdict:
        own_rules = [rule for rule in self._allow if rule.is_for(call.tool)]
        if call.category in ("command", "foreign") and any(rule.subject is None for rule in own_rules):
            return Allow()
        if verdict := self._about_risks(call):
            return verdict
        needed, why = list[Grant](), ""
        match call.category:
            case "edit" if mode not in ("accept-edits", "auto"):
                paths = (path for path in call.writes if not self._roots.is_scratch(call.real(path)))
                needed = [Grant("edits") for path in paths if not self._is_allowed(["edit", call.tool], path)]
            case "fetch" if not any(rule.matches_host(call.hosts[0]) for rule in own_rules):
                needed = [Grant("host", call.hosts[0])]
            case "network":
                needed = [Grant("network", host) for host in call.hosts]
            case "foreign":
                needed = [Grant("tool", call.tool)]
            case "command":
                named = map(call.real, call.mentions | call.lists | call.reads)
                if not (call.analysis and call.analysis.understood) or call.analysis.has_unknown_programs:
                    needed = [_THE_LINE]
                elif mode == "ask" and call.steps and any(map(self._roots.is_scratch, named)):
                    needed, why = [_THE_LINE], "it may run a scratch file, which you have not reviewed"
                else:
                    needed = list(self._step_grants(call, call.steps))
        return self._unless_granted(call, needed, why)

    def _unless_granted(self, call: JudgedCall, needed: Iterable[Grant], why: str = "") -> Allow | Ask:
        """A command that no short list of grants covers needs one for its line, in that folder and for this reason."""
        missing = tuple(grant for grant in dict.fromkeys(needed) if grant not in self.grants)
        if missing and call.category == "command" and (_THE_LINE in missing or not always_label(missing)):
            assert call.analysis
            place = self._roots.display(call.analysis.start)
            line = Grant("line", f"{call.analysis.line}  # in {place}{why and ': '}{why}")
            missing = () if line in self.grants else (line,)
        return Ask(why, missing) if missing else Allow()

    def _about_risks(self, call: JudgedCall, more: str = "") -> Allow | Ask | None:
        """None if nothing about its paths is unusual."""
        if not (risks := list(self._risks(call))):
            return None
        why, grants = because(risks[0][0], more), [grant for _, grant in risks]
        if None in grants or (_THE_LINE in grants and call.category != "command"):
            return Ask(why)
        return self._unless_granted(call, filter(None, grants), why)

    def _risks(self, call: JudgedCall) -> Iterator[tuple[str, Grant | None]]:
        """Each reason to ask about a path, with the grant that would settle it, if there is one."""
        checks = (
            (call.writes, "edit", self._classifier.writing_risk),
            (call.reads, "read", self._classifier.reading_risk),
            (call.lists, "read", self._classifier.listing_risk),
            (call.mentions, "edit", self._classifier.writing_risk),
        )
        for paths, family, risk_of in checks:
            tools = [family] if call.category == "command" else [family, call.tool]
            for path in sorted(paths):
                if not (risk := risk_of(path, call.real(path))) or self._is_allowed(tools, path, risk):
                    continue
                why = self._roots.display(call.real(path) if risk == OUTSIDE else path) + f" {risk}"
                if risk == OUTSIDE and call.is_read_only and (folder := self._classifier.library_folder(path)):
                    if not any(Grant("folder", str(each)) in self.grants for each in (folder, *folder.parents)):
                        yield why, Grant("folder", str(folder))
                else:
                    yield why, _THE_LINE if risk == OUTSIDE else None
        yield from ((why, _THE_LINE) for why in call.unchecked)
        if call.git_program:
            yield f"git may run a program that this untrusted project names ({call.git_program})", None

    def _is_allowed(self, tools: Sequence[str], path: Path, risk: str = OUTSIDE) -> bool:
        """Whether an allow rule for one of the tools covers the path, in spite of this risk."""
        rules = (rule for rule in self._allow if rule.is_for(*tools) and is_lifted_by(risk, rule.subject or ""))
        return any(rule.matches_path(path, real_path(path)) for rule in rules)


def because(*reasons: str | None) -> str:
    return ", and ".join(filter(None, reasons))


def _is_listed(call: JudgedCall, step: "CommandStep", rules: Sequence[Rule]) -> bool:
    spellings = step.spellings(trusted=call.trusted)
    return step.is_plain and any(rule.allows_command(each.all_words) for each in spellings for rule in rules)


def _sandbox_for(call: JudgedCall, mode: Mode, restriction: Restriction | None) -> SandboxProfile | None:
    if call.category != "command":
        return None
    if mode == "read-only" or (restriction == "read-only" and (mode == "auto" or not call.is_read_only)):
        return "read-only"
    if mode != "auto":
        return None
    place = call.analysis and call.analysis.git.place
    return "git-outside" if place == "outside" else "git" if place else "project"


def _access_wanted(access: Access) -> str:
    files = {"write": access.write, "read": access.read}
    wishes = {**files, "reach your local port": access.ports, "connect to": access.hosts}
    listed = (f"{verb} {', '.join(map(str, targets))}" for verb, targets in wishes.items() if targets)
    return f"it asks to {' and '.join(listed)}"
