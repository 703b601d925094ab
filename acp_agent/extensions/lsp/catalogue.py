"""The known language servers, which of them may start here, and with what command line. Nothing is run here."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from acp_agent.extensions.host import Workspace
from acp_agent.extensions.lsp.settings import LspSettings
from acp_agent.git.repository import home_folder, project_folders
from acp_agent.loop.messages import Json
from acp_agent.workspace.process.programs import executables, is_in_project, without_project_on_path
from acp_agent.workspace.roots import Roots

_EMPTY: Json = {}  # shared, and never changed
_VIRTUAL_ENVIRONMENTS = (".venv", "venv", "env")
_INTERPRETERS = ("bin/python", "Scripts/python.exe")
_PROJECT_FOLDERS = (".venv/bin", ".venv/Scripts", "node_modules/.bin")
_PACKAGE_FOLDERS = ("lib/*/site-packages", "Lib/site-packages")


class ServerSpec(NamedTuple):
    name: str
    command: tuple[str, ...]
    extensions: tuple[str, ...]
    runs_project_code: bool = True
    role: str | None = None  # of the servers that share one, only the first that may start is used
    language: str | None = None
    env: Mapping[str, str] = _EMPTY
    options: Json = _EMPTY
    untrusted_options: Json = _EMPTY
    no_write_arguments: tuple[str, ...] = ()  # these and the next keep it from writing into the project
    no_write_options: Json = _EMPTY
    builds: bool = False  # it runs a build after each save, and pushes the result
    navigates: bool = True  # false for a linter, which cannot answer the `lsp` tool's questions
    flag_files: tuple[str, ...] = ()  # without one of these above a file, it guesses the compiler's flags
    # `find_servers` fills in these two, and `plan_launch` the last two.
    program: str = ""  # empty for a server in the settings that is not installed
    skip_reason: str = ""  # tells the user why it cannot start and what to do; empty if it can start
    may_write: bool = False
    configuration: Json = _EMPTY  # answers `workspace/configuration`

    @property
    def argv(self) -> tuple[str, ...]:
        return self.program, *self.command[1:], *(() if self.may_write else self.no_write_arguments)

    def covers(self, path: Path) -> bool:
        return path.suffix.lower() in self.extensions

    def caveat(self, path: Path) -> str:
        """Why its errors in this file cannot be believed, as the end of a sentence. Empty if they can."""
        if not self.flag_files or any(os.path.exists(up / name) for up in path.parents for name in self.flag_files):
            return ""
        why = f"finds no {self.flag_files[0]}, so it guesses the compiler's flags and may report false errors."
        return f"{why} Edits are not checked until there is one; CMake, Meson and Bear can write it"

    def language_of(self, path: Path) -> str:
        suffix = path.suffix.lower()
        return self.language or _LANGUAGES.get(suffix, suffix[1:])


_PYTHON = (".py", ".pyi")
_TYPESCRIPT, _JAVASCRIPT = (".ts", ".mts", ".cts"), (".js", ".mjs", ".cjs")
_SCRIPT = (*_TYPESCRIPT, ".tsx", *_JAVASCRIPT, ".jsx")
_CPP = (".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx")
_C = (".c", *_CPP)
_LANGUAGES = {".py": "python", ".pyi": "python", ".rs": "rust", ".tsx": "typescriptreact", ".jsx": "javascriptreact"}
_LANGUAGES |= dict.fromkeys(_TYPESCRIPT, "typescript") | dict.fromkeys(_JAVASCRIPT, "javascript")
_LANGUAGES |= dict.fromkeys(_CPP, "cpp")

_NO_TYPINGS = {"disableAutomaticTypingAcquisition": True}
_RUST_ENV = {"CARGO_NET_OFFLINE": "true", "RUSTUP_AUTO_INSTALL": "0"}
# Without these two, cargo writes `target` and Cargo.lock.
_CARGO = {"buildScripts": {"enable": False}, "extraArgs": ["--locked"], "metadataExtraArgs": ["--locked"]}
_NO_BUILDS = {"checkOnSave": False, "procMacro": {"enable": False}, "cargo": _CARGO}
_NO_INDEX = ("--background-index=false",)  # clangd keeps the index in the project's .cache
_FLAGS = ("compile_commands.json", "build/compile_commands.json", "compile_flags.txt", ".clangd")

# Every `env` and `options` here keeps a server from downloading. The docs say which code of the project each one runs.
_KNOWN = (
    ServerSpec("basedpyright", ("basedpyright-langserver", "--stdio"), _PYTHON, role="python types"),
    ServerSpec("pyright", ("pyright-langserver", "--stdio"), _PYTHON, runs_project_code=False, role="python types"),
    ServerSpec(
        "ty",
        ("ty", "server"),
        _PYTHON,
        runs_project_code=False,
        role="python types",
        env={"UV_OFFLINE": "1"},
        untrusted_options={"untrustedWorkspace": True},  # turns off the external commands that it would run
    ),
    ServerSpec("ruff", ("ruff", "server"), _PYTHON, runs_project_code=False, navigates=False),
    ServerSpec("typescript-language-server", ("typescript-language-server", "--stdio"), _SCRIPT, options=_NO_TYPINGS),
    ServerSpec("gopls", ("gopls",), (".go",), env={"GOPROXY": "off", "GONOPROXY": "none", "GOTOOLCHAIN": "local"}),
    ServerSpec("rust-analyzer", ("rust-analyzer",), (".rs",), env=_RUST_ENV, builds=True, no_write_options=_NO_BUILDS),
    ServerSpec("clangd", ("clangd",), _C, runs_project_code=False, no_write_arguments=_NO_INDEX, flag_files=_FLAGS),
)
_UNLISTED = "{}, and add it under [lsp.servers]"
SUGGESTED_SERVERS = {  # each language's extensions, and what to install
    "Python": (_PYTHON, "pyright (`npm install -g pyright`) or ty (`pip install ty`)"),
    "TypeScript or JavaScript": (_SCRIPT, "typescript-language-server and typescript, with `npm install -g`"),
    "Go": ((".go",), "gopls (`go install golang.org/x/tools/gopls@latest`)"),
    "Rust": ((".rs",), "rust-analyzer (`rustup component add rust-analyzer`)"),
    "C or C++": (_C, "clangd"),
    "Java": ((".java",), _UNLISTED.format("jdtls")),
    "C#": ((".cs",), _UNLISTED.format("csharp-ls")),
    "Ruby": ((".rb",), _UNLISTED.format("ruby-lsp")),
    "PHP": ((".php",), _UNLISTED.format("phpactor")),
    "Lua": ((".lua",), _UNLISTED.format("lua-language-server")),
    "Zig": ((".zig",), _UNLISTED.format("zls")),
}


def find_servers(settings: LspSettings, roots: Roots, environ: Mapping[str, str], *, trusted: bool) -> list[ServerSpec]:
    """The user's own servers first. Blocks on the disk, for as long as a few searches of PATH take."""
    own = [ServerSpec(name, **vars(server)) for name, server in settings.servers.items()]
    known = [spec for spec in _KNOWN if spec.name not in settings.servers]
    wanted = [spec for spec in (*own, *known) if settings.enabled and spec.name not in settings.disabled_servers]
    chosen: dict[str, ServerSpec] = {}
    found = (_find(spec, roots, environ, trusted) for spec in wanted)
    for spec in sorted(found, key=lambda spec: bool(spec.skip_reason)):
        if spec.program or spec.name in settings.servers:
            chosen.setdefault(spec.role or spec.name, spec)
    return list(chosen.values())


def _find(spec: ServerSpec, roots: Roots, environ: Mapping[str, str], trusted: bool) -> ServerSpec:
    folders = [*(str(roots.cwd / folder) for folder in _PROJECT_FOLDERS), *os.get_exec_path(environ)]
    name = os.path.expanduser(spec.command[0])
    programs = list(executables(name, folders, roots.cwd))
    installed = [each for each in programs if not _is_empty_rustup_proxy(each, environ)]
    allowed = [each for each in installed if trusted or not is_in_project(each, roots)]
    if allowed and (trusted or not spec.runs_project_code):
        return spec._replace(program=str(allowed[0]))
    if not programs:
        why = f"was not found as `{name}`. Install it, or correct `command` under [lsp.servers.{spec.name}]."
    elif not installed:
        why = f"is not installed. Run `rustup component add {spec.name}`."
    else:
        risk = "runs the project's code" if allowed else "is installed inside the project"
        why = f"{risk}, so it starts only in a trusted project. `acp-agent trust` allows it."
    program = str(programs[0]) if programs else ""
    return spec._replace(program=program, skip_reason=f"The language server {spec.name} {why}")


def _is_empty_rustup_proxy(program: Path, environ: Mapping[str, str]) -> bool:
    """rustup puts `rust-analyzer` on PATH whether or not it is installed."""
    try:
        is_proxy = program.stem == "rust-analyzer" and program.samefile(program.with_stem("rustup"))
    except OSError:
        return False
    home = Path(environ.get("RUSTUP_HOME") or home_folder(environ) / ".rustup")
    return is_proxy and not any(home.glob("toolchains/*/bin/rust-analyzer*"))


def plan_launch(spec: ServerSpec, environ: Mapping[str, str], workspace: Workspace) -> ServerSpec:
    """With its whole environment and options. A running server is restarted when they change. Blocks briefly."""
    roots, trusted = workspace.roots, workspace.trusted
    env = {**(environ if trusted else without_project_on_path(environ, roots)), **spec.env}
    options = to_jsonable_python(spec.options if trusted else spec.options | spec.untrusted_options)  # TOML has dates
    may_write = trusted and workspace.mode != "read-only" and os.access(roots.cwd, os.W_OK)
    if not may_write:
        options = options | spec.no_write_options
        env |= {"PYTHONDONTWRITEBYTECODE": "1", "CARGO_CACHE_RUSTC_INFO": "0"}
    configuration = _python_settings(roots.cwd, trusted) if "pyright" in spec.name else {spec.name: options}
    return spec._replace(env=env, options=options, may_write=may_write, configuration=configuration)


def _python_settings(cwd: Path, trusted: bool) -> Json:
    """pyright runs the interpreter that it is given, so an untrusted project's environment is only searched."""
    analysis: Json = {"autoSearchPaths": True}  # finds a `src` folder
    python: Json = {"analysis": analysis}
    candidates = (folder / name for folder in project_folders(cwd) for name in _VIRTUAL_ENVIRONMENTS)
    if venv := next((each for each in candidates if os.path.isfile(each / "pyvenv.cfg")), None):
        interpreter = next((venv / name for name in _INTERPRETERS if os.path.exists(venv / name)), None)
        if trusted and interpreter:
            python["pythonPath"] = str(interpreter)
        else:
            folders = [str(folder) for pattern in _PACKAGE_FOLDERS for folder in sorted(venv.glob(pattern))]
            analysis["extraPaths"] = folders or [str(venv)]
    return {"python": python, "basedpyright": {"analysis": analysis}}
