"""Paths, errors and subprocess helpers that every command uses."""

from __future__ import annotations

import fcntl
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1]
ROOT = TOOLS.parents[2]
PATCHES = ROOT / "patches"
STAGE = ROOT / "stage"
TREE = STAGE / "postgresql"


class Failure(Exception):
    """A problem that the user can fix; shown without a traceback."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message + output)
        self.output = output


def say(message: str) -> None:
    print(message, flush=True)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def indented(lines: Iterable[object]) -> str:
    return "".join(f"\n    {line}" for line in lines)


def cache_dir() -> Path:
    """The folder for downloads, which all checkouts share."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("ZHEAP_CACHE") or Path(base) / "zheap").absolute()


def jobs() -> int:
    value = os.environ.get("JOBS") or str(os.cpu_count() or 1)
    if not value.isdecimal() or int(value) < 1:
        raise Failure(f'JOBS must be a positive number, not "{value}"')
    return int(value)


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> str:
    """Run a command that must succeed.

    If quiet, its output is returned, and shown only if it fails.
    """
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if quiet else None,
            stderr=subprocess.STDOUT if quiet else None,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise Failure(f"{words[0]} is not installed") from None
    output = done.stdout or ""
    if done.returncode != 0:
        raise Failure(f"{shlex.join(words)[:200]} failed", indented(output.splitlines()[-200:]))
    return output


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other runs out of whatever the lock file stands for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another run, which holds {path}")
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
