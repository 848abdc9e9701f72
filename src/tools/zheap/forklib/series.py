"""The files in patches/, and the versions of the source that they give."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from .common import PATCHES, Failure, indented, say
from .store import Store
from .upstream import fetch, named_tarball, read_pin

NAME = re.compile(r"\d{4}-[A-Za-z0-9][A-Za-z0-9_.-]*\.patch")


@dataclass(frozen=True)
class Patch:
    name: str
    message: bytes
    diff: bytes

    def write(self) -> None:
        scratch = PATCHES / f".{self.name}.tmp"
        PATCHES.mkdir(exist_ok=True)
        scratch.write_bytes(self.message.rstrip() + b"\n\n" + self.diff)
        scratch.replace(PATCHES / self.name)


def read_series() -> list[Patch]:
    series = []
    for path in sorted(PATCHES.glob("[!.]*.patch")):
        if not NAME.fullmatch(path.name):
            raise Failure(f"patches/{path.name} must be named like 0012-some-words.patch")
        text = path.read_bytes()
        start = re.search(rb"^diff --git ", text, re.MULTILINE)
        if not start:
            raise Failure(f'patches/{path.name} has no "diff --git" line')
        message = text[: start.start()]
        if not message.strip():
            raise Failure(f"patches/{path.name} must begin with a subject line")
        series.append(Patch(path.name, message, text[start.start() :]))
    return series


def release(store: Store) -> str:
    """The version that is the pinned release, unpatched."""
    pin = read_pin()
    name = f"release/{pin.sha256}"
    if store.recall(name):
        named_tarball(pin)  # not needed, but a wrong one should not pass unnoticed
    else:
        tarball = fetch(pin)
        say(f"Unpacking {tarball}")
        store.import_tarball(tarball, name)
    version = store.recall(name)
    assert version
    return version


def versions(store: Store, series: list[Patch]) -> list[str]:
    """The release, followed by the version that each patch leaves."""
    result = [release(store)]
    for patch in series:
        name = "applied/" + hashlib.sha256(result[-1].encode() + patch.diff).hexdigest()
        version = store.recall(name)
        if not version:
            try:
                version = store.apply(result[-1], patch.diff)
            except Failure as problem:
                details = indented(str(problem).splitlines())
                raise Failure(f"patches/{patch.name} does not apply:{details}") from None
            store.remember(name, version)
        result.append(version)
    return result
