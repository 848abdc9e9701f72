"""A scratch server that listens only on a private socket."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SUPERUSER = "postgres"
PORT = 5432

# Marks a work directory as ours, and so as safe to empty.
MARKER = ".zheaptest"

CRASH = re.compile(r"^TRAP: |PANIC: |was terminated by signal|runtime error: |ERROR: \w+Sanitizer")


class SetupError(Exception):
    """The test could not be run at all."""


def find_bindir(given: Path | None) -> Path:
    """Return the given program directory, or else the one on PATH."""
    initdb = shutil.which("initdb", path=given)
    if initdb is None:
        raise SetupError(f"no initdb in {given or 'PATH'}; use --bindir")
    return Path(initdb).absolute().parent


def server_account() -> pwd.struct_passwd | None:
    """Return the account to run programs under, if it cannot be our own."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def make_workdir(path: Path) -> Path:
    """Create an empty directory that the server can write to."""
    path = path.absolute()
    if path.exists() and any(path.iterdir()):
        if not (path / MARKER).exists():
            raise SetupError(f"{path} holds files that are not a test's output")
        shutil.rmtree(path)
    path.mkdir(parents=True, exist_ok=True)
    (path / MARKER).touch()
    if account := server_account():
        os.chown(path, account.pw_uid, account.pw_gid)
    return path


class Cluster:
    """A data directory under workdir, and the programs that use it."""

    def __init__(self, bindir: Path, workdir: Path, socketdir: Path) -> None:
        self.bindir = bindir
        self.workdir = workdir
        self.socketdir = socketdir
        self.datadir = workdir / "data"
        self.logfile = workdir / "postmaster.log"

    def as_owner(self) -> dict[str, Any]:
        """Return subprocess's arguments for the server's owner, pointed at this server."""
        env = {k: v for k, v in os.environ.items() if not re.match(r"PG[A-Z]", k)}
        env.update(
            PATH=f"{self.bindir}{os.pathsep}{env.get('PATH', os.defpath)}",
            PGHOST=str(self.socketdir),
            PGPORT=str(PORT),
            PGUSER=SUPERUSER,
        )
        account = server_account()
        if account:
            env["HOME"] = str(self.workdir)
        return {
            "env": env,
            "user": account.pw_uid if account else None,
            "group": account.pw_gid if account else None,
            "extra_groups": [] if account else None,
            "stdin": subprocess.DEVNULL,
            "stderr": subprocess.STDOUT,
        }

    def run(
        self, command: Sequence[str | Path], cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a program as the server's owner."""
        return subprocess.run(
            command,
            cwd=cwd or self.workdir,
            stdout=subprocess.PIPE,
            text=True,
            errors="replace",
            check=False,
            **self.as_owner(),
        )

    def configure(self, settings: Mapping[str, str], config_files: Sequence[Path] = ()) -> None:
        """Add to the server's settings."""
        with (self.datadir / "postgresql.conf").open("a") as conf:
            conf.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
            conf.writelines(path.read_text() for path in config_files)

    def initdb(self) -> None:
        """Create the data directory."""
        self.tool(
            "initdb",
            *("--no-sync", "--auth=trust", "--locale=C", "--encoding=UTF8"),
            *("--username", SUPERUSER, "--pgdata", self.datadir),
        )
        self.configure(
            {
                "listen_addresses": "",
                "unix_socket_directories": str(self.socketdir),
                "port": str(PORT),
                "fsync": "off",
                "log_line_prefix": "%m %b[%p] %q%a ",
            }
        )

    def tool(self, name: str, *args: str | Path) -> str:
        """Run an installed program that must succeed, and return its output."""
        done = self.run([self.bindir / name, *args])
        if done.returncode != 0:
            raise SetupError(f"{name} failed; see {self.logfile}\n{done.stdout}")
        return done.stdout.strip()

    def control(self, *args: str) -> None:
        """Run pg_ctl."""
        self.tool("pg_ctl", "--pgdata", self.datadir, "--log", self.logfile, *args)

    def switch_to(self, bindir: Path) -> None:
        """Stop the server, and start another installation's on the same data directory."""
        self.control("stop")
        self.bindir = bindir
        self.control("start")

    def wait_for(self, condition: str, dbname: str = "postgres") -> None:
        """Wait until an SQL expression is true."""
        deadline = time.monotonic() + 120
        while self.sql(f"SELECT {condition}", dbname) != "t":
            if time.monotonic() > deadline:
                raise SetupError(f"timed out waiting for {condition}")
            time.sleep(0.1)

    def sql(self, query: str, dbname: str = "postgres") -> str:
        """Run a query and return its rows, unaligned."""
        return self.tool("psql", "-XAtq", "-d", dbname, "-c", query)

    def dsn(self, dbname: str) -> str:
        """Return the connection string of a database."""
        return f"host={self.socketdir} port={PORT} user={SUPERUSER} dbname={dbname}"

    def crashes(self) -> list[str]:
        """Return the lines of the server's log that report a crash."""
        with self.logfile.open(errors="replace") as log:
            return [line.rstrip() for line in log if CRASH.search(line)]


def overlay_installation(
    bindir: Path, prefix: Path, modules: Iterable[Path], scripts: Iterable[Path]
) -> Path:
    """Copy an installation, put other modules and extension files in it, and return its bindir."""
    shutil.copytree(bindir.parent, prefix, ignore=shutil.ignore_patterns("include", "*.a"))
    for option, folder, files in (
        ("--pkglibdir", "", modules),
        ("--sharedir", "extension", scripts),
    ):
        top = subprocess.check_output([prefix / "bin/pg_config", option], text=True).strip()
        for file in files:
            # A link lets a module find its libraries beside the original.
            (link := Path(top, folder, file.name)).unlink(missing_ok=True)
            link.symlink_to(file)
    return prefix / "bin"


@contextmanager
def running_cluster(
    bindir: Path,
    workdir: Path,
    settings: Mapping[str, str],
    config_files: Sequence[Path] = (),
) -> Iterator[Cluster]:
    """Create and start a server, and stop it afterwards."""
    # A socket's path must be short, which that of workdir need not be.
    with tempfile.TemporaryDirectory(prefix="zheap-") as socketdir:
        cluster = Cluster(bindir, make_workdir(workdir), make_workdir(Path(socketdir)))
        cluster.initdb()
        cluster.configure(settings, config_files)

        cluster.control("start")
        try:
            yield cluster
        finally:
            cluster.run(
                [bindir / "pg_ctl", "--pgdata", cluster.datadir, "--mode=immediate", "stop"]
            )
