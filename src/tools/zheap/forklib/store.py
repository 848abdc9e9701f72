"""A private git object store that holds versions of PostgreSQL's source.

A version is a git tree, named by its id: the release, the release with some
patches applied, or a snapshot of the assembled folder.  Working out a new
version touches no file, so callers can decide everything first and write
afterwards.  The store's index serves only to make snapshots fast.
"""

from __future__ import annotations

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from .common import Failure

# Files that editors and interpreters leave behind.
LITTER = ("*~", ".#*", "[#]*#", "*.swp", "*.orig", "*.rej", "*.BAK", "__pycache__")


class Entry(NamedTuple):
    mode: str
    blob: str


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None


class Conflict(Exception):
    """Two sets of changes overlap in the given files."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(paths)
        self.paths = paths


def _nul_separated(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


class Store:
    def __init__(self, path: Path, folder: Path) -> None:
        self.path = path
        self.folder = folder
        # Neither the user's git settings nor a calling git may affect us.
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
        self._env.update(GIT_DIR=str(path), GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
        if not (path / "info/exclude").exists():
            path.mkdir(parents=True, exist_ok=True)
            self._git("init", "--quiet", "--bare", "--template=")
            self._git("config", "core.compression", "1")
            self._git("config", "core.excludesFile", os.devnull)
            (path / "info").mkdir(exist_ok=True)
            (path / "info/attributes").write_text("* -text -filter -ident\n*.[chyl] diff=cpp\n")
            (path / "info/exclude").write_text("\n".join(LITTER) + "\n")

    def _git(
        self, *args: str, data: bytes = b"", index: Path | None = None, in_folder: bool = False
    ) -> bytes:
        env = dict(self._env)
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        if in_folder:
            env["GIT_WORK_TREE"] = str(self.folder)
        cwd = self.folder if in_folder else self.path
        try:
            done = subprocess.run(
                ["git", *args], input=data, env=env, cwd=cwd, capture_output=True, check=False
            )
        except FileNotFoundError:
            raise Failure("git is not installed") from None
        if done.returncode != 0:
            raise Failure(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def _write_tree(self, index: Path | None = None) -> str:
        return self._git("write-tree", index=index).decode().strip()

    @contextmanager
    def _scratch_index(self, version: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.path) as scratch:
            index = Path(scratch) / "index"
            self._git("read-tree", version, index=index)
            yield index

    def recall(self, name: str) -> str | None:
        try:
            return self._git("rev-parse", "--verify", f"refs/{name}^{{tree}}").decode().strip()
        except Failure:
            return None

    def remember(self, name: str, version: str) -> None:
        self._git("update-ref", f"refs/{name}", version)

    def empty(self) -> str:
        return self._git("mktree").decode().strip()

    def import_tarball(self, tarball: Path, name: str) -> None:
        """Store the contents of the tarball's top folder under a name."""
        stream = [f"commit refs/{name}\ncommitter <> 0 +0000\ndata 0\n".encode()]
        with tarfile.open(tarball) as archive:
            for member in archive:
                if member.isdir():
                    continue
                content = archive.extractfile(member) if member.isfile() else None
                if content is None:
                    raise Failure(f"{member.name} in {tarball} is not a regular file")
                mode = "100755" if member.mode & 0o100 else "100644"
                path = member.name.split("/", 1)[1]
                stream += [f"M {mode} inline {path}\ndata {member.size}\n".encode(), content.read()]
        self._git("fast-import", "--quiet", data=b"".join(stream))

    def paths(self, version: str) -> set[str]:
        listing = self._git("ls-tree", "-r", "-z", "--name-only", version)
        return set(os.fsdecode(listing).split("\0")[:-1])

    def apply(self, version: str, patch: bytes) -> str:
        with self._scratch_index(version) as index:
            self._git("apply", "--cached", "--whitespace=nowarn", data=patch, index=index)
            return self._write_tree(index)

    def diff(self, old: str, new: str) -> bytes:
        return self._git("diff-tree", "-p", "--binary", "--no-renames", old, new)

    def changes(self, old: str, new: str) -> dict[str, Change]:
        def entry(mode: str, blob: str) -> Entry | None:
            return Entry(mode, blob) if int(mode) else None

        fields = os.fsdecode(self._git("diff-tree", "-r", "-z", old, new)).split("\0")
        result = {}
        for header, path in zip(fields[:-1:2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = header[1:].split()
            result[path] = Change(entry(old_mode, old_blob), entry(new_mode, new_blob))
        return result

    def replace(self, version: str, entries: Mapping[str, Entry | None]) -> str:
        """Return the version with some files replaced or, for None, removed."""
        if not entries:
            return version
        removed = Entry("0", "0" * len(version))
        lines = (f"{' '.join(entry or removed)}\t{path}" for path, entry in entries.items())
        with self._scratch_index(version) as index:
            self._git("update-index", "-z", "--index-info", data=_nul_separated(lines), index=index)
            return self._write_tree(index)

    def carry(self, old: str, new: str, onto: str) -> str:
        """Repeat on a third version the changes between two, or raise Conflict."""
        others = self.changes(old, onto)
        entries: dict[str, Entry | None] = {}
        conflicts = []
        for path, change in self.changes(old, new).items():
            other = others.get(path)
            if other is None or other.new == change.new:
                entries[path] = change.new
            elif merged := self._merge(change.old, change.new, other.new):
                entries[path] = merged
            else:
                conflicts.append(path)
        if conflicts:
            raise Conflict(conflicts)
        return self.replace(onto, entries)

    def _merge(self, base: Entry | None, one: Entry | None, two: Entry | None) -> Entry | None:
        if not (base and one and two):
            return None
        with tempfile.TemporaryDirectory(dir=self.path) as scratch:
            files = [Path(scratch) / name for name in ("one", "base", "two")]
            for file, entry in zip(files, (one, base, two), strict=True):
                file.write_bytes(self._git("cat-file", "blob", entry.blob))
            try:
                text = self._git("merge-file", "--stdout", *map(str, files))
            except Failure:
                return None
        blob = self._git("hash-object", "-w", "--stdin", data=text).decode().strip()
        return Entry(two.mode if one.mode == base.mode else one.mode, blob)

    def snapshot(self, version: str, also: Iterable[str] = ()) -> str:
        """Record the folder's copies of the files in a version, and some others."""
        self._git("read-tree", "--reset", version, in_folder=True)
        self._git("add", "--update", in_folder=True)
        self._git(
            "update-index", "--add", "-z", "--stdin", data=_nul_separated(also), in_folder=True
        )
        return self._write_tree()

    def untracked(self) -> list[str]:
        """The folder's files that the last snapshot omits and no .gitignore excuses."""
        listing = self._git("ls-files", "-z", "--others", "--exclude-standard", in_folder=True)
        return os.fsdecode(listing).split("\0")[:-1]

    def switch(self, snapshot: str, version: str) -> None:
        """Take the folder from its last snapshot to a version, writing only what differs."""
        self._git("read-tree", "-m", "-u", snapshot, version, in_folder=True)
