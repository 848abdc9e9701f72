"""Who runs the servers, and where builds go so that this user can reach them.

PostgreSQL refuses to run as root.  Root therefore compiles, and hands an
unprivileged user only the folders that tests write to.  If that user cannot
read the checkout, the builds are made from a copy of the tree elsewhere.
"""

from __future__ import annotations

import filecmp
import hashlib
import os
import pwd
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from . import overlay, tree
from .common import ROOT, STAGE, TREE, Failure, locked, say

# These would point the tests at another server, or a nested make at ours.
_FOREIGN = ("PGHOST", "PGPORT", "PGUSER", "PGDATA", "PGSERVICE", "PGOPTIONS", "MAKE", "MFLAGS")


class Account:
    """The user who runs servers: the caller, unless that is root."""

    def __init__(self) -> None:
        self.other: pwd.struct_passwd | None = None
        if os.geteuid() == 0:
            name = os.environ.get("ZHEAP_USER") or "nobody"
            try:
                self.other = pwd.getpwnam(name)
            except KeyError:
                raise Failure(f'there is no user "{name}"; name one with ZHEAP_USER') from None
            if self.other.pw_uid == 0:
                raise Failure("ZHEAP_USER must not be root")

    def start(self, command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
        if self.other:
            options.update(user=self.other.pw_uid, group=self.other.pw_gid, extra_groups=[])
        return subprocess.Popen(command, **options)

    def unreadable(self, paths: Sequence[str | Path]) -> list[str]:
        if not self.other:
            return []
        script = 'for path; do test -r "$path" || printf "%s\\0" "$path"; done'
        probe = self.start(["/bin/sh", "-c", script, "sh", *paths], cwd="/", stdout=subprocess.PIPE)
        return os.fsdecode(probe.communicate()[0]).split("\0")[:-1]

    def provide(self, folder: Path, *, empty: bool = False) -> Path:
        """Make a folder that this user can write to."""
        if empty and folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if self.other:
            os.chown(folder, self.other.pw_uid, self.other.pw_gid, follow_symlinks=False)
        return folder


def copy_changed(source: Path, paths: Iterable[str], target: Path) -> None:
    """Copy files, following links, and leave alone those that are the same."""
    for path in paths:
        original, copy = source / path, target / path
        if not copy.is_file() or not filecmp.cmp(original, copy, shallow=False):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
        copy.chmod(0o755 if original.stat().st_mode & 0o100 else 0o644)


def mirror(source: Path, paths: Iterable[str], target: Path) -> None:
    """Make a folder hold copies of exactly the given files."""
    wanted = set(paths)
    for path in set(all_files(target)) - wanted:
        (target / path).unlink()
    copy_changed(source, wanted, target)


def all_files(top: Path) -> list[str]:
    return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())


def outside_area() -> Path:
    return Path("/var/tmp") / f"zheap-{hashlib.sha256(bytes(ROOT)).hexdigest()[:12]}"


class Workspace:
    """An up-to-date source tree, and a folder beside it for builds."""

    def __init__(self) -> None:
        tree.assemble()
        self.account = Account()
        self.ours = overlay.our_files()
        self.area = STAGE
        if self.account.unreadable([TREE / "configure", *(TREE / path for path in self.ours)]):
            self.area = self._move_outside()
        self.source = self.area / TREE.name

        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN)}
        # The build records the paths of the programs that the tests will run.
        folders = os.get_exec_path()
        hidden = self.account.unreadable(folders)
        self.env["PATH"] = os.pathsep.join(f for f in folders if f not in hidden)

    def _move_outside(self) -> Path:
        area = outside_area()
        area.mkdir(exist_ok=True)
        if area.is_symlink() or area.stat().st_uid != os.geteuid():
            raise Failure(f"{area} belongs to another user; remove it")
        say(f"The user who runs servers cannot read {ROOT}, so builds go to {area}")
        with locked(area / "mirror.lock"):
            mirror(TREE, all_files(TREE), area / TREE.name)
        return area

    def server_env(self, home: Path) -> dict[str, str]:
        """The environment for a process of the unprivileged user."""
        env = dict(self.env, PYTHONDONTWRITEBYTECODE="1")
        if self.account.other:
            name = self.account.other.pw_name
            env = {k: v for k, v in env.items() if not k.startswith(("XDG_", "CCACHE_", "TMPDIR"))}
            env.update(HOME=str(home), USER=name, LOGNAME=name)
        return env
