"""Write the complete patched source tree as a tarball."""

from __future__ import annotations

import gzip
import io
import os
import tarfile
import time

from . import overlay, tree
from .common import ROOT, TREE, Failure, say
from .upstream import read_pin

# PostgreSQL's own README.md and COPYRIGHT keep their places.
EXTRAS = {
    "README.zheap.md": ROOT / "README.md",
    "CHANGELOG.md": ROOT / "CHANGELOG.md",
    "COPYRIGHT.zheap": ROOT / "LICENSE",
}


def source_date() -> int:
    stamp = os.environ.get("SOURCE_DATE_EPOCH") or str(int(time.time()))
    if not stamp.isdecimal():
        raise Failure(f'SOURCE_DATE_EPOCH must be a number of seconds, not "{stamp}"')
    return int(stamp)


def write_tarball() -> None:
    stamp = source_date()
    tree.assemble()
    tree.check()
    name = f"zheap-{read_pin().version}"
    scratch = TREE.parent / f"{name}.tar.gz"

    with tree.open_store() as store:
        paths = [*store.paths(tree.last_assembled(store)), *overlay.our_files()]
        members = {**{path: TREE / path for path in paths}, **EXTRAS}
        with (
            gzip.GzipFile(scratch, "wb", compresslevel=6, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w") as archive,
        ):
            for path, source in sorted(members.items()):
                content = source.read_bytes()
                member = tarfile.TarInfo(f"{name}/{path}")
                member.size = len(content)
                member.mode = 0o755 if source.stat().st_mode & 0o100 else 0o644
                member.mtime = stamp
                archive.addfile(member, io.BytesIO(content))
        scratch.replace(ROOT / scratch.name)
    say(f"Wrote {scratch.name}")
