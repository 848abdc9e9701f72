"""What the top-level GNUmakefile and meson.build ask for before each build."""

from __future__ import annotations

from . import overlay, tree
from .common import STAGE, TREE, Failure


def refresh_autoconf() -> None:
    """Assemble, and show the VPATH build any folders that configure did not see."""
    build = STAGE / "autoconf"
    if not (build / "config.status").exists():
        raise Failure("stage/autoconf is not configured; run ./configure")
    tree.assemble()
    for path in [*overlay.our_files(), *tree.patched_files()]:
        copy = build / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        if copy.name == "Makefile" and not copy.exists():
            copy.unlink(missing_ok=True)
            copy.symlink_to(TREE / path)


def refresh_meson() -> None:
    """Assemble while ninja runs, which is too late for this run if files change."""
    if tree.assemble():
        raise Failure("a new patch has just changed stage/postgresql; run the build again")
