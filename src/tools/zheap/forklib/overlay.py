"""Our own files, and the links to them in the assembled tree."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from .common import ROOT, TREE, Failure, indented
from .store import LITTER

FOLDERS = ("contrib", "doc", "src")

# This one forwards "cd contrib; make"; in the tree it would hide the real Makefile.
NOT_LINKED = {"contrib/GNUmakefile"}


def _wanted(name: str) -> bool:
    return not name.startswith(".") and not any(fnmatch(name, p) for p in LITTER)


def files_under(top: Path) -> Iterator[Path]:
    """The files below a folder, hidden ones and litter aside."""
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(filter(_wanted, subfolders))
        yield from (Path(folder, name) for name in sorted(names) if _wanted(name))


def our_files() -> list[str]:
    """The files that we add to PostgreSQL's tree, as relative paths."""
    paths = (str(p.relative_to(ROOT)) for top in FOLDERS for p in files_under(ROOT / top))
    return [path for path in paths if path not in NOT_LINKED]


def can_hold(path: str) -> bool:
    """Would a file at this path of the checkout be linked into the tree?"""
    parts = Path(path).parts
    return parts[0] in FOLDERS and all(map(_wanted, parts)) and path not in NOT_LINKED


def _target(path: str) -> str:
    return os.path.relpath(ROOT / path, (TREE / path).parent)


def is_link(path: str) -> bool:
    return (TREE / path).is_symlink() and os.readlink(TREE / path) == _target(path)


def check(ours: list[str], theirs: set[str]) -> None:
    """Fail if linking our files would hide or destroy anything."""
    clashes = [path for path in ours if path in theirs]
    if clashes:
        raise Failure(
            f"PostgreSQL or a patch has files at these paths of the checkout:{indented(clashes)}\n"
            'Edit PostgreSQL\'s files in stage/postgresql, then run "make patches".'
        )
    detached = [
        path
        for path in ours
        if os.path.lexists(TREE / path)
        and not is_link(path)
        and not ((TREE / path).is_file() and filecmp.cmp(TREE / path, ROOT / path, shallow=False))
    ]
    if detached:
        raise Failure(
            "these should be links to the checkout, but are files with other contents:"
            f"{indented(f'stage/postgresql/{path}' for path in detached)}\n"
            "Move each over the checkout's file to keep it, or delete it."
        )


def unlink_stale(ours: list[str]) -> None:
    """Remove the links to files that the checkout no longer has."""
    keep = set(ours)
    for top in FOLDERS:
        for link in list(filter(Path.is_symlink, files_under(TREE / top))):
            path = str(link.relative_to(TREE))
            if path not in keep and is_link(path):
                link.unlink()
                if not any(link.parent.iterdir()):
                    os.removedirs(link.parent)


def link(ours: list[str]) -> None:
    """Make the missing links.  The caller has run check()."""
    for path in ours:
        if not is_link(path):
            (TREE / path).parent.mkdir(parents=True, exist_ok=True)
            (TREE / path).unlink(missing_ok=True)
            (TREE / path).symlink_to(_target(path))
