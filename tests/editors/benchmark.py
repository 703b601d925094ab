"""Times each feature through one interface, at a usual size and at ten times it. See docs/performance.md.

An interface is a subclass of `Benchmark`. It says how a user does each thing, and returns once the user sees it done.
"""

import os
import shlex
import subprocess
import sys
import tarfile
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from time import perf_counter, sleep

from acp_agent.config.home import Home
from acp_agent.store.store import Store
from benchmarks.rows.stored import stored_session
from fakes.provider import Reply, call
from tests.editors.stage import put, wait_until

LONG_FILE = "long_file.txt"
LONG_SESSION = "The long conversation"
SETTINGS = {
    "ACP_AGENT_MODE": "full-access",
    "ACP_AGENT_GATES_VERIFIER_NUDGES": "0",
    "ACP_AGENT_CONTEXT_WINDOW": "10000000",
}


def files_of(repository):
    """The files of a git repository's last commit."""
    packed = subprocess.run(["git", "-C", repository, "archive", "HEAD"], stdout=subprocess.PIPE)
    if packed.returncode:
        sys.exit(packed.returncode)
    with tarfile.open(fileobj=BytesIO(packed.stdout)) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}


def soon(condition, what):
    return wait_until(condition, what, pause=0.01)


class Benchmark:
    counts_itself = False  # whether the agent runs in this process, or is its child

    def __init__(self, stage, editor=None):
        self.stage, self.editor = stage, editor
        self._figures = defaultdict(list)
        stage.environ |= SETTINGS
        ascii_files = {name: data.decode() for name, data in stage.files.items() if data.isascii() and data.strip()}
        self._texts = {name: text for name, text in ascii_files.items() if " " not in name and "\r" not in text}
        if len(self._texts) < 1000:
            sys.exit("The benchmark needs a repository with at least 1,000 text files.")

    def measure(self):
        try:
            for self.scale in (1, 10):
                self._grow()
                self.prepare()
                self.chat()
                self.one_file()
                self.many_files()
                self.sessions()
        finally:
            print("\n| Feature | Seconds: usual, ten times | CPU seconds | Longest freeze |\n|---|---|---|---|")
            for name, rounds in self._figures.items():
                cells = (", ".join(f"{value:.2f}" for value in column) for column in zip(*rounds, strict=True))
                print(f"| {name} | {' | '.join(cells)} |")

    @contextmanager
    def timed(self, name):
        self._wait_for_quiet()
        self.longest_freeze()
        cpu, start = self._cpu_seconds(), perf_counter()
        yield
        self._figures[name].append((perf_counter() - start, self._cpu_seconds() - cpu, self.longest_freeze()))

    def say(self, text, *steps):
        self.stage.model.script(*steps)
        self.send(text)

    def chat(self):
        with self.timed(f"Start, and the first answer, in {len(self.stage.files):,} files"):
            self.start()
            self.say("Hello", "Good morning.")
        with self.timed("Mention a file"):
            self.mention(max(self._texts))
        prose = "\n".join(text for name, text in self._texts.items() if name.endswith(".md"))[: 10_000 * self.scale]
        with self.timed("A reply of 10 KB, in 2,500 deltas"):
            self.say("Explain", Reply([prose[start : start + 4] for start in range(0, len(prose), 4)]))
        reads = [("read", {"path": name, "limit": 20}) for name in self._names(30)]
        with self.timed("30 tool cards"):
            self.say("Read", *(Reply(calls=reads[start : start + 10]) for start in range(0, len(reads), 10)), "Read.")
        with self.timed("10,000 lines of output"):
            self.say("Print", call("bash", command=f"for _ in $(seq 10); do cat {LONG_FILE}; done"), "Printed.")

    def one_file(self):
        text = self.stage.read(LONG_FILE)
        starts = [line for line in text.splitlines() if line.startswith("# Part ")]
        edits = [{"old_text": line, "new_text": f"{line} Changed."} for line in starts]
        self.open_file(LONG_FILE)
        with self.timed("An edit of 50 hunks in 1,000 lines"):
            self.say("Edit", call("edit", path=LONG_FILE, edits=edits), "Edited.")
            self.see_pending(len(edits))
        assert self.stage.read(LONG_FILE).count(" Changed.\n") == len(edits)
        self.review("one file", len(edits), call("bash", command=f"sed -i 's/^# Part .*/& Again./' {LONG_FILE}"))

    def many_files(self):
        names = self._names(100)
        change = call("bash", command=shlex.join(["sed", "-i", "1i # Changed", *names]))
        self.open_file(names[0])
        with self.timed("A command that changes 100 files"):
            self.say("Change", change, "Changed.")
            self.see_pending(len(names))
        with self.timed("`/diff` of those"):
            self.say("/diff")
        for name, pending in (("/undo", 0), ("/redo", len(names))):
            with self.timed(f"`{name}`"):
                self.say(name)
                self.see_pending(pending)
            assert len(self.git("diff", "--name-only").splitlines()) == pending
        self.review("many files", len(names), change)

    def sessions(self):
        with closing(Store(Home(self.stage.environ).sessions_file)) as store:
            for _ in range(100 * self.scale):
                stored_session(store, self.stage.project, 1)
        self.leave_session()
        with closing(Store(Home(self.stage.environ).sessions_file)) as store:
            session = stored_session(store, self.stage.project, 125 * self.scale, title=f"{LONG_SESSION} {self.scale}")
        self.reopen(session)

    def longest_freeze(self):
        """In seconds, since the last call."""
        return 0

    def prepare(self):
        """What comes before the agent is started."""

    def start(self):
        pass

    def open_file(self, name):
        pass

    def see_pending(self, hunks):
        pass

    def review(self, among, hunks, change):
        """Only the editors have one."""
        self.git("commit", "-qam", "Keep")

    def leave_session(self):
        pass

    def git(self, *arguments):
        author = ["-c", "user.name=Check", "-c", "user.email=check@example.com", "-c", "gc.auto=0"]
        return subprocess.check_output(["git", *author, *arguments], cwd=self.stage.project, env=self.stage.environ)

    def _names(self, count):
        return list(self._texts)[-count * self.scale :]

    def _grow(self):
        """The added files are empty, with the repository's own names."""
        for copy in range(1, self.scale):
            for name in self.stage.files:
                put(self.stage.project / f"copy-{copy}" / name, "")
        lines = "".join(self._texts[name] for name in self._names(100)).splitlines()[: 1000 * self.scale]
        lines[::20] = [f"# Part {number}." for number in range(len(lines[::20]))]
        put(self.stage.project / LONG_FILE, "\n".join(lines) + "\n")
        self.git("add", "-A")
        self.git("commit", "-qm", "Grow")

    def _wait_for_quiet(self):
        """What the last feature left running must not count for this one. VS Code may never be still."""
        for _ in range(30):
            before = self._cpu_seconds()
            sleep(0.15)
            if self._cpu_seconds() - before < 0.05:
                return

    def _cpu_seconds(self):
        """Of the editor and the agent. `isolate` has left no other process in sight."""
        ticks = 0
        for status in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if self.counts_itself or status.parent.name != str(os.getpid()):
                    ticks += sum(map(int, status.read_text().rpartition(")")[2].split()[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")


class EditorBenchmark(Benchmark):
    @contextmanager
    def until_sent(self, sender, member):
        """Waits for one more message with this member. `Wire` would parse all of them again at each look."""
        tap = soon(lambda: max((self.stage.folder / "wire").glob(f"*.{sender}"), default=None), "the agent")
        with tap.open("rb") as messages:
            heard = bytearray()
            messages.seek(0, os.SEEK_END)
            yield
            soon(lambda: heard.extend(messages.read()) or f'"{member}"'.encode() in heard, member)

    def send(self, text):
        with self.until_sent("agent", "stopReason"):
            self.prompt(text)
        self.wait_until_idle()

    def review(self, among, hunks, change):
        """`change` makes the hunks, of which one is in the first line of the file in front. Leaves none pending."""
        with self.timed(f"Type five lines, {among}"):
            for _ in range(5):
                with self.until_sent("agent", "hunks"):
                    self.type_line()
        self._save_during_command(among)
        self.go_to_hunk()
        for decision, left in (("keep", hunks - 1), ("reject", hunks - 2), ("reject-all", 0)):
            with self.timed(f"{decision.capitalize().replace('-', ' ')}, {among}"):
                self.decide(decision, left)
        assert len(self.git("diff", "--name-only").splitlines()) == 1
        self.say("Again", change, "Changed.")
        self.see_pending(hunks)
        with self.timed(f"Keep all, {among}"):
            self.decide("keep-all", 0)
        super().review(among, hunks, change)

    def _save_during_command(self, among):
        flag = self.stage.folder / "running"
        self.stage.model.script(call("bash", command=f"touch {flag}; while [ -e {flag} ]; do sleep 0.02; done"), "Ran.")
        self.prompt("Wait")
        soon(flag.exists, "the command")
        with self.timed(f"Save during a command, until it ends, {among}"):
            with self.until_sent("editor", "_acp-agent/editor/saved"):
                self.save()
            with self.until_sent("agent", "stopReason"):
                flag.unlink()
            self.wait_until_idle()
