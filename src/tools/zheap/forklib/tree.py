"""The assembled tree: PostgreSQL, patches/ and links to our files.

The store remembers, as "assembled", the patched version that the tree was
last brought to.  Whatever differs from that version is the user's work, and
is carried along when the patches or the release change.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from . import overlay
from .common import STAGE, TREE, Failure, indented, locked, say
from .series import read_series, release, versions
from .store import Conflict, Store


@contextmanager
def open_store() -> Iterator[Store]:
    with locked(STAGE / "assemble.lock"):
        yield Store(STAGE / "store.git", TREE)


def last_assembled(store: Store) -> str:
    if not TREE.exists():
        store.remember("assembled", store.empty())
        TREE.mkdir()
    version = store.recall("assembled")
    if not version:
        raise Failure(
            "stage/store.git has no record of stage/postgresql, so edits cannot be told apart.\n"
            "Move stage/postgresql away and try again."
        )
    return version


def _plan(store: Store, patched: str) -> tuple[str, str]:
    """Return the tree as it is, and as it would be with its edits on top of "patched"."""
    old = last_assembled(store)
    in_the_way = [
        path
        for path, change in store.changes(old, patched).items()
        if not change.old and (TREE / path).is_file() and not overlay.is_link(path)
    ]
    current = store.snapshot(old, in_the_way)
    try:
        return current, store.carry(old, current, patched)
    except Conflict as conflict:
        raise Failure(
            f"patches/ has changed where stage/postgresql has unexported edits:"
            f"{indented(conflict.paths)}\n"
            'Nothing was changed.  "make set-aside" saves the edits to a file and undoes them.'
        ) from None


def update(store: Store, patched: str) -> tuple[str, str]:
    """Bring the tree to a patched version.  Return what it held before and after."""
    ours = overlay.our_files()
    current, wanted = _plan(store, patched)
    overlay.check(ours, store.paths(patched))

    overlay.unlink_stale(ours)
    store.switch(current, wanted)
    store.remember("assembled", patched)
    overlay.link(ours)
    if current != wanted:
        say(f"Assembled stage/postgresql: {len(store.changes(current, wanted))} file(s) changed")
    return current, wanted


def assemble() -> bool:
    """Bring the tree up to date, and tell whether any of PostgreSQL's files changed."""
    with open_store() as store:
        before, after = update(store, versions(store, read_series())[-1])
    return before != after


def patched_files() -> list[str]:
    """PostgreSQL's files that differ from the release, in an assembled tree."""
    with open_store() as store:
        changes = store.changes(release(store), store.snapshot(last_assembled(store)))
    return [path for path, change in changes.items() if change.new]


def new_files(store: Store) -> list[str]:
    """Files that were created in the tree, not in the checkout.  Needs a fresh snapshot."""
    ours = set(overlay.our_files())
    return [path for path in store.untracked() if path not in ours and not overlay.is_link(path)]


def check() -> None:
    """Fail unless the checkout alone can reproduce the tree, which is left as it is."""
    with open_store() as store:
        series = read_series()
        patched = versions(store, series)[-1]
        _, wanted = _plan(store, patched)
        overlay.check(overlay.our_files(), store.paths(patched))
        unexported = [*store.changes(patched, wanted), *new_files(store)]
    if unexported:
        raise Failure(
            f"stage/postgresql has unexported edits:{indented(unexported)}\n"
            '"make diff" shows them and "make patches" exports them.'
        )
    say(f"patches/ applies ({len(series)} in the series), and no edits are unexported")


def show_edits() -> None:
    with open_store() as store:
        old = last_assembled(store)
        store.snapshot(old)
        sys.stdout.buffer.write(store.diff(old, store.snapshot(old, new_files(store))))


def set_aside() -> None:
    """Save the unexported edits as a diff, then undo them."""
    with open_store() as store:
        old = last_assembled(store)
        store.snapshot(old)
        current = store.snapshot(old, new_files(store))
        if current == old:
            say("There are no unexported edits")
            return
        saved = STAGE / f"edits-{time.strftime('%Y%m%d-%H%M%S')}-{current[:7]}.diff"
        saved.write_bytes(store.diff(old, current))
        store.switch(current, old)
    say(f"Saved the edits.  To bring them back: patch -d stage/postgresql -p1 --merge < {saved}")
