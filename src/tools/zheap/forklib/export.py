"""Turn edits in the assembled tree into changes to patches/."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from . import overlay, tree
from .common import PATCHES, ROOT, TREE, Failure, indented, say
from .series import NAME, Patch, read_series, versions
from .store import Conflict, Entry, Store


@dataclass
class Draft:
    """A series being rewritten.  Patch i leads from versions[i] to versions[i + 1]."""

    store: Store
    series: list[Patch]
    versions: list[str]

    def find(self, name: str) -> int | None:
        """Look a patch up by file name, number or slug."""
        stem = Path(name).name.removesuffix(".patch")
        found = [
            i
            for i, patch in enumerate(self.series)
            if stem in (patch.name[:-6], patch.name[:4], patch.name[5:-6])
        ]
        if len(found) > 1:
            raise Failure(f'"{name}" could be:{indented(self.series[i].name for i in found)}')
        return found[0] if found else None

    def last_to_touch(self, path: str) -> int | None:
        for i in reversed(range(len(self.series))):
            if path in self.store.changes(self.versions[i], self.versions[i + 1]):
                return i
        return None

    def insert(self, name: str, subject: str = "") -> int:
        """Add an empty patch, at the end unless the name begins with a number."""
        stem = name.removeprefix("patches/").removesuffix(".patch")
        if stem.isdecimal():
            raise Failure(f"there is no patch {stem}; to start one, name it like {stem}-some-words")
        if not re.match(r"\d{4}-", stem):
            stem = f"{max((int(p.name[:4]) for p in self.series), default=0) + 1:04}-{stem}"
        filename = f"{stem}.patch"
        if not NAME.fullmatch(filename):
            raise Failure(f'"{name}" cannot name a patch: use letters, digits and hyphens')
        if any(patch.name[:4] == stem[:4] for patch in self.series):
            raise Failure(f"another patch has the number {stem[:4]}")
        subject = subject or stem[5:].replace("-", " ").capitalize()
        position = sum(patch.name < filename for patch in self.series)
        self.series.insert(position, Patch(filename, subject.encode(), b""))
        self.versions.insert(position, self.versions[position])
        return position

    def fold(self, position: int, edits: dict[str, Entry | None]) -> None:
        """Make edits to the last version part of one patch."""
        last = self.versions[-1]
        edited = self.store.replace(last, edits)
        try:
            self.versions[position + 1 :] = [
                self.store.carry(last, edited, version) for version in self.versions[position + 1 :]
            ]
        except Conflict as conflict:
            raise Failure(
                f"the edits overlap a patch that follows {self.series[position].name}, in:"
                f"{indented(conflict.paths)}\n"
                "Nothing was exported.  Name that later patch, or a new one."
            ) from None

    def finished(self) -> list[Patch]:
        """The series, with new diffs only where the old ones no longer do."""
        result = []
        for patch, before, after in zip(
            self.series, self.versions[:-1], self.versions[1:], strict=True
        ):
            try:
                still_good = self.store.apply(before, patch.diff) == after
            except Failure:
                still_good = False
            result.append(
                patch if still_good else replace(patch, diff=self.store.diff(before, after))
            )
        return result


def _select(changed: list[str], files: list[str]) -> list[str]:
    """The changed paths that lie in the given files or folders; all if none is given."""
    selected = [] if files else changed
    for name in files:
        prefix = os.path.normpath(name).removeprefix(f"{ROOT}/").removeprefix("stage/postgresql/")
        matches = [path for path in changed if Path(path).is_relative_to(prefix)]
        if not matches:
            raise Failure(f"FILES names {name}, which has no unexported edits")
        selected += matches
    return sorted(set(selected))


def _distribute(draft: Draft, edits: dict[str, Entry | None]) -> None:
    """Give each file to the last patch that touches it, and the rest to a new one."""
    rest = {}
    for path, entry in edits.items():
        position = draft.last_to_touch(path)
        if position is None:
            rest[path] = entry
        else:
            draft.fold(position, {path: entry})
    if rest:
        first = min(rest)
        slug = "change-" + re.sub(r"[^a-z0-9]+", "-", Path(first).name.lower()).strip("-")
        subject = f"Change {first}" + (" and other files" if len(rest) > 1 else "")
        draft.fold(draft.insert(slug, subject), rest)


def _adopt(paths: list[str]) -> None:
    """Move files that were created in the tree to the checkout."""
    for path in paths:
        (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
        (TREE / path).rename(ROOT / path)
        say(f"Moved the new file {path} to the checkout")
    overlay.link(paths)


def export(name: str, files: list[str]) -> None:
    with tree.open_store() as store:
        before = read_series()
        draft = Draft(store, list(before), versions(store, before))
        _, edited = tree.update(store, draft.versions[-1])
        changes = store.changes(draft.versions[-1], edited)
        selected = _select([*changes, *tree.new_files(store)], files)
        if not selected:
            say("There are no unexported edits")
            return

        created = [path for path in selected if path not in changes]
        homeless = [path for path in created if not overlay.can_hold(path)]
        if homeless:
            raise Failure(
                f"new files belong under src/, contrib/ or doc/; move or delete:"
                f"{indented(f'stage/postgresql/{path}' for path in homeless)}"
            )
        edits = {path: changes[path].new for path in selected if path in changes}
        if edits and name:
            position = draft.find(name)
            draft.fold(draft.insert(name) if position is None else position, edits)
        elif edits:
            _distribute(draft, edits)

        known = {patch.name for patch in before}
        for patch in draft.finished():
            if not patch.diff:
                (PATCHES / patch.name).unlink(missing_ok=True)
                say(f"Removed patches/{patch.name}, which changes nothing any more")
            elif patch.name not in known:
                patch.write()
                say(f"Created patches/{patch.name}; write its message at the top")
            elif patch not in before:
                patch.write()
                say(f"Updated patches/{patch.name}")
        store.remember("assembled", draft.versions[-1])
        _adopt(created)
