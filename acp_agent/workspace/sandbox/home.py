"""What a command gets of the user's own: toolchains, package caches, and settings and variables without credentials."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from acp_agent.git.repository import home_folder
from acp_agent.workspace.process.programs import is_reached_from
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.sandbox.mounts import Mount
from acp_agent.workspace.secrets import is_secret_name
from acp_agent.workspace.text.charsets import decode

# A path that starts with a variable counts when that variable is set, or has a default here.
_DEFAULTS = {
    "XDG_CACHE_HOME": "~/.cache", "XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share",
    "CARGO_HOME": "~/.cargo", "RUSTUP_HOME": "~/.rustup", "PYENV_ROOT": "~/.pyenv", "NVM_DIR": "~/.nvm",
    "GOPATH": "~/go", "GRADLE_USER_HOME": "~/.gradle",
}  # fmt: skip
_TOOLCHAINS = (
    "$PYENV_ROOT", "$NVM_DIR", "$RUSTUP_HOME", "$JAVA_HOME", "$GOROOT", "$UV_PYTHON_INSTALL_DIR", "$PNPM_HOME",
    "~/.rbenv", "~/.rvm", "~/.nodenv", "~/.asdf", "~/.tool-versions", "~/.volta", "~/.sdkman", "~/.ghcup", "~/.opam",
    "~/miniconda3", "~/anaconda3", "~/miniforge3", "~/micromamba", "~/.conda/envs", "~/.local/pipx",
    "$XDG_DATA_HOME/uv/python", "$XDG_DATA_HOME/uv/tools", "$XDG_DATA_HOME/pipx", "$XDG_DATA_HOME/pypoetry",
    "$XDG_DATA_HOME/mise", "$XDG_DATA_HOME/fnm", "$XDG_CACHE_HOME/ms-playwright",
    "$XDG_CONFIG_HOME/git/ignore", "$XDG_CONFIG_HOME/git/attributes",
    "$SSL_CERT_FILE", "$REQUESTS_CA_BUNDLE", "$NODE_EXTRA_CA_CERTS",
)  # fmt: skip
_CACHES = (
    "$XDG_CACHE_HOME/uv", "$UV_CACHE_DIR", "$XDG_CACHE_HOME/pip", "$PIP_CACHE_DIR", "$XDG_CACHE_HOME/pypoetry",
    "~/.npm/_cacache", "$XDG_CACHE_HOME/yarn", "$XDG_CACHE_HOME/node/corepack", "$XDG_DATA_HOME/pnpm/store",
    "$PNPM_HOME/store", "$pnpm_config_store_dir", "$XDG_CACHE_HOME/pnpm",
    "$CARGO_HOME/registry", "$CARGO_HOME/git", "$GOPATH/pkg/mod", "$GOMODCACHE", "$XDG_CACHE_HOME/go-build", "$GOCACHE",
    "$GRADLE_USER_HOME/caches", "$GRADLE_USER_HOME/wrapper", "~/.m2/repository",
)  # fmt: skip
_SETTINGS = (
    "~/.npmrc", "~/.pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf", "$XDG_CONFIG_HOME/uv/uv.toml",
    "$CARGO_HOME/config.toml", "$XDG_CONFIG_HOME/go/env", "$XDG_CONFIG_HOME/mise/config.toml",
    "$XDG_CONFIG_HOME/pnpm/config.yaml", "$XDG_CONFIG_HOME/pnpm/rc",
)  # fmt: skip
_SYSTEM_PROGRAMS = tuple(map(Path, ("/usr/bin", "/usr/sbin", "/bin", "/sbin")))
# What a program in PREFIX/bin needs. Not all of PREFIX, which may be another project, or ~/.local.
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_SETTING_NAME = re.compile(r"[^=\[\n]*?(?=\s*=|: )")
_PNPM_STORE = re.compile(r"""^\s*"?storeDir"?: *["']?(/.*)/v\d+["']?,?$""", re.MULTILINE)
# Tools make these on first use. Those that the real home has are made too.
_DOT_FOLDERS = ".cache .config .local .npm .yarn .bun .cargo .rustup .gradle .m2 .gem .bundle .nuget .dotnet go/pkg"
_URL_LOGIN = re.compile(r"(?<=://)(?!git@)[^/\s\"']+@")
# These name sockets and folders that cannot be reached from inside.
_UNREACHABLE = {
    "SSH_AGENT_PID", "GPG_AGENT_INFO", "DOCKER_HOST", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY",
    "XAUTHORITY", "XDG_RUNTIME_DIR", "TMPDIR", "TMP", "TEMP", "GIT_CONFIG_GLOBAL", "GIT_ASKPASS", "SSH_ASKPASS",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NPM_CONFIG_PROXY", "NPM_CONFIG_HTTPS_PROXY",
    "GIT_CONFIG_COUNT",  # GIT_CONFIG_KEY_0 is dropped, and git fails if only some of these are set
}  # fmt: skip


class UserHome:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.path = home_folder(environ)
        self.real = real_path(self.path)
        self._environ = environ

    def caches(self, *more: str) -> list[Path]:
        return [path for path in self._existing((*_CACHES, *more)) if path.is_dir()]

    def dot_folders(self) -> set[Path]:
        """The folders that a command can write in the private home."""
        real = (path.name for path in self.real.glob(".*") if path.is_dir())
        return {self.real / name for name in (*_DOT_FOLDERS.split(), *real)}

    def pnpm_store(self, top: Path) -> str | None:
        """The store that the user's own pnpm uses for this project.

        Across mounts pnpm cannot hard-link, so it would start another store, and neither could use the other's install.
        """
        with suppress(OSError):
            record = top / "node_modules/.modules.yaml"
            if record.is_file() and (found := _PNPM_STORE.search(record.read_text(errors="replace"))):
                return found[1]
        files = [*self._existing(_SETTINGS), *filter(Path.is_file, (top / "pnpm-workspace.yaml", top / ".npmrc"))]
        with suppress(OSError):
            if not any(re.search(rb"storeDir|store-dir", file.read_bytes()) for file in files):
                return str(self.expand("$PNPM_HOME/store") or self.expand("$XDG_DATA_HOME/pnpm/store"))
        return None

    def toolchains(self, search_path: str, roots: Sequence[Path]) -> list[Path]:
        """Outer folders come before the ones inside them. Not all exist."""
        found = self._existing(_TOOLCHAINS)
        for folder in map(Path, filter(os.path.isabs, search_path.split(os.pathsep))):
            if not is_reached_from(roots, folder):
                found += [folder, *(folder.parent / part for part in _PREFIX_PARTS if folder.name == "bin")]
                found += self._linked_programs(folder) if folder not in _SYSTEM_PROGRAMS else ()
        return sorted(dict.fromkeys(found), key=lambda path: len(path.parts))

    def _linked_programs(self, folder: Path) -> Iterator[Path]:
        """What the links in a folder on PATH lead to in the home folder. The rest of that place may be personal."""
        for link in filter(Path.is_symlink, folder.glob("*")):
            if (program := real_path(link)).is_relative_to(self.real) and program.is_file():
                prefix = program.parent.parent if program.parent.name == "bin" else program.parent
                packages = [parent for parent in program.parents if parent.name == "node_modules"][-1:]
                parts = [prefix / part for part in _PREFIX_PARTS if prefix != self.real]
                yield from (*packages, *parts, program, Path(os.path.normpath(folder / link.readlink())))

    def copy_settings(self) -> Iterator[Mount]:
        for path in self._existing(_SETTINGS):
            with suppress(OSError):
                text = decoded.text if (decoded := decode(path.read_bytes())) else ""
                yield Mount(self.inside(path), "system", content=without_credentials(text).encode())

    def inside(self, path: Path) -> Path:
        """Where a path of the home folder is mounted. Links below home stay out of it, since they are hidden."""
        return self.real / path.relative_to(self.path) if path.is_relative_to(self.path) else path

    def expand(self, name: str) -> Path | None:
        first, _, rest = name.partition("/")
        if first.startswith("$"):
            value = self._environ.get(first[1:]) or _DEFAULTS.get(first[1:], "")
            return self.expand(f"{value}/{rest}") if value.startswith(("/", "~")) else None
        return self.path / rest if first == "~" else Path(name) if not first and name else None

    def _existing(self, names: Sequence[str]) -> list[Path]:
        paths = dict.fromkeys(filter(None, map(self.expand, names)))
        return [path for path in paths if os.path.exists(path) and not self.real.is_relative_to(real_path(path))]


def base_pythons(roots: Sequence[Path]) -> Iterator[Path]:
    """The installations that virtual environments link to. A command can change the link, so it is verified."""
    for python in filter(os.path.lexists, (root / name / "bin/python" for root in roots for name in (".venv", "venv"))):
        if any((prefix := real_path(python).parent.parent).glob("lib/python3*/os.py")):
            yield prefix


def without_passwords(text: str) -> str:
    return _URL_LOGIN.sub("", text)


def without_credentials(settings: str) -> str:
    lines = settings.splitlines(keepends=True)
    kept = (line for line in lines if not ((name := _SETTING_NAME.match(line)) and is_secret_name(name[0])))
    return without_passwords("".join(kept))


def sandbox_variables(env: Mapping[str, str], passed: Collection[str], proxy_port: int | None) -> dict[str, str]:
    """`passed` holds the patterns of the names that the user lets through unchanged."""
    kept = {}
    for name, value in env.items():
        if any(fnmatchcase(name, pattern) for pattern in passed):
            kept[name] = value
        elif not (is_secret_name(name) or name.upper() in _UNREACHABLE or name.startswith("GIT_CONFIG_VALUE_")):
            kept[name] = without_passwords(value)
    if proxy_port:
        proxy = f"http://127.0.0.1:{proxy_port}"
        added = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1,0.0.0.0"}
        kept |= added | {name.lower(): value for name, value in added.items()}
        kept |= {"npm_config_proxy": proxy, "npm_config_https_proxy": proxy}  # these outrank an .npmrc
        java = " ".join(f"-D{each}.proxyHost=127.0.0.1 -D{each}.proxyPort={proxy_port}" for each in ("http", "https"))
        kept |= {name: f"{kept.get(name, '')} {java}".strip() for name in ("GRADLE_OPTS", "MAVEN_OPTS")}
    return kept
