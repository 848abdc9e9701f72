"""Servers and modules that are not this checkout's, for the tests of compatibility."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from .builds import ASSERT, OPTIMIZED, Build
from .common import ROOT, Failure, locked, run, say
from .upstream import debian_mirror, fetch, private_apt, read_pin
from .workspace import Workspace

STOCK_SOURCE = "stock-source"
RELEASE_SOURCE = "release-source"
BINARIES = "binaries"

# The commit of the last release, whose clusters must come over.
RELEASE = "7197553"

DEBIAN_SUITE = "forky"
DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
DEBIAN_PACKAGES = ("pgbackrest", "postgresql-{major}-pg-ivm")
# That suite's pgBackRest needs a newer libxml2 than Debian 12 has.
CONDA_PACKAGES = ("postgresql={major}", "pgvector", "postgis", "libxml2")


def _stock_source(space: Workspace) -> Path:
    """Unpack the pinned release, without our changes."""
    pin = read_pin()
    source = space.area / STOCK_SOURCE
    stamp = source / "zheap-sha256"
    with locked(source.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != pin.sha256:
            # The files have the tarball's dates, so ninja might miss that they changed.
            builds = (space.area / name for name in ("stock", "stock-headers"))
            for folder in filter(Path.exists, (source, *builds)):
                shutil.rmtree(folder)
            source.mkdir()
            options = ["--strip-components=1", "--no-same-owner", "--no-same-permissions"]
            run(["tar", "-xf", fetch(pin), *options], cwd=source, quiet=True)
            stamp.write_text(pin.sha256)
    return source


def stock_build(space: Workspace) -> Build:
    """Build unpatched PostgreSQL, with the optimized build's options."""
    build = Build(space, "stock", OPTIMIZED, source=_stock_source(space))
    with build.lock():
        build.make()
    return build


def stock_headers(space: Workspace) -> Build:
    """Generate unpatched PostgreSQL's headers, with the test build's options."""
    build = Build(space, "stock-headers", ASSERT, source=_stock_source(space))
    with build.lock():
        build.configure()
        build.compile(build.generated_headers(), quiet=True)
    return build


def release_build(space: Workspace) -> Build:
    """Build our last release, from the repository's history."""
    checkout = space.area / RELEASE_SOURCE
    stamp = checkout / "zheap-commit"
    options = {**ASSERT, "optimization": "0", "debug": "false"}
    build = Build(space, "release", options, source=checkout / "stage/postgresql")
    with build.lock():
        if not stamp.exists() or stamp.read_text() != RELEASE:
            for folder in filter(Path.exists, (checkout, build.folder)):
                shutil.rmtree(folder)
            checkout.mkdir()
            archive = checkout / "source.tar"
            try:
                run(["git", "archive", "--output", archive, RELEASE], cwd=ROOT, quiet=True)
            except Failure:
                raise Failure(f'this needs commit {RELEASE}; try "git fetch --unshallow"') from None
            run(["tar", "-xf", archive, "--no-same-owner"], cwd=checkout, quiet=True)
            run(["make", "assemble"], cwd=checkout, env=space.env, quiet=True)
            stamp.write_text(RELEASE)
        build.make()
        # The test needs injection points there too.
        build.compile(["testprep"], quiet=True)
        install = ["meson", "test", "--no-rebuild", "install_test_files"]
        run(install, cwd=build.folder, env=build.env, quiet=True)
    return build


def _unpack_debian(packages: list[str], root: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        source = f"deb [signed-by={DEBIAN_KEYS}] {debian_mirror()} {DEBIAN_SUITE} main"
        options = private_apt(scratch, source)
        run(["apt-get", *options, "download", *packages], cwd=scratch, quiet=True)
        for package in scratch.glob("*.deb"):
            run(["dpkg-deb", "--extract", package, root], quiet=True)


def binaries(space: Workspace) -> Path:
    """Download others' builds of extensions and tools, into "debian" and "conda" of a folder."""
    major = read_pin().version.partition(".")[0]
    debian = [name.format(major=major) for name in DEBIAN_PACKAGES]
    conda = [name.format(major=major) for name in CONDA_PACKAGES]
    folder = space.area / BINARIES
    stamp, wanted = folder / "zheap-packages", " ".join(debian + conda)
    with locked(folder.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != wanted:
            say(f"Fetching {wanted}")
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            _unpack_debian(debian, folder / "debian")
            create = ["micromamba", "create", "--yes", "--prefix", str(folder / "conda")]
            channel = ["--override-channels", "--channel", "conda-forge"]
            env = dict(os.environ, MAMBA_ALWAYS_COPY="true")
            run([*create, *channel, *conda], env=env, quiet=True)
            stamp.write_text(wanted)
    return folder
