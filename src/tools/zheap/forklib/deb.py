"""Write a Debian package that can be installed beside Debian's PostgreSQL.

It has no maintainer scripts, and so no user, service or cluster: installing
and removing it touch nothing but its own folders.
"""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path

from . import tree
from .builds import OPTIMIZED, Build
from .common import ROOT, TREE, Failure, run, say
from .dist import source_date
from .upstream import read_pin
from .workspace import Workspace, copy_changed

# Debian gives its clusters the ports from 5432 up.
PORT = 5532

# What contrib needs, and what a table from another installation may use.
FEATURES = {
    "ssl": "openssl",
    "libxml": "enabled",
    "libxslt": "enabled",
    "uuid": "e2fs",
    "lz4": "enabled",
    "zstd": "enabled",
}

CONTROL = """\
Package: {name}
Version: {version}
Architecture: {architecture}
Maintainer: The zheap contributors
Installed-Size: {kilobytes}
Depends: {libraries}, tzdata
Suggests: gcc, make
Section: database
Priority: optional
Description: PostgreSQL with a storage engine that updates rows in place
 The server, its client programs, contrib, and the headers and makefiles for
 building extensions, all in {prefix}.  The default port is {port}.
 No cluster is created or started.
"""


def _ask(command: list[str | Path], folder: Path) -> str:
    """The last line that one of dpkg's tools prints, which follows any warnings."""
    # Leave out debug information, and the flags that name the build's folder.
    env = dict(os.environ, DEB_CFLAGS_MAINT_STRIP="-g", DEB_BUILD_MAINT_OPTIONS="reproducible=-all")
    return run(command, cwd=folder, env=env, quiet=True).splitlines()[-1]


def _flags(*kinds: str) -> str:
    """Debian's compiler flags, as a meson array."""
    lines = (_ask(["dpkg-buildflags", "--get", kind], ROOT) for kind in kinds)
    return repr([flag for line in lines for flag in line.split()])


def _build(prefix: str) -> Build:
    options = {
        **OPTIMIZED,
        **FEATURES,
        "prefix": prefix,
        "pgport": str(PORT),
        "system_tzdata": "/usr/share/zoneinfo",
        "c_args": _flags("CFLAGS", "CPPFLAGS"),
        "c_link_args": _flags("LDFLAGS"),
    }
    build = Build(Workspace(), "deb", options)
    # PGXS records the compiler's command and the tools' paths, which must work
    # on other machines.  So prefer the system's, and reach ccache through PATH.
    build.env.update(CC="gcc", PATH=f"/usr/lib/ccache:/usr/bin:{build.env['PATH']}")
    return build


def _add_documents(folder: Path) -> None:
    pages = [str(path.relative_to(ROOT)) for path in (ROOT / "doc").glob("*.*")]
    copy_changed(ROOT, ["README.md", "CHANGELOG.md", *pages], folder)
    licences = (path.read_text() for path in (ROOT / "LICENSE", TREE / "COPYRIGHT"))
    (folder / "copyright").write_text("\n\n".join(licences))


def _libraries(files: list[Path], folder: Path) -> str:
    """The packages that hold the shared libraries which these files need."""
    # dpkg-shlibdeps insists on this file.
    (folder / "debian/control").touch()
    programs = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    return _ask(["dpkg-shlibdeps", "-O", *programs], folder).removeprefix("shlibs:Depends=")


def write_package() -> None:
    if not shutil.which("dpkg-shlibdeps"):
        raise Failure('"make deb" needs Debian or a derivative, with the package dpkg-dev')
    revision = time.strftime("%Y%m%d.%H%M%S", time.gmtime(source_date()))
    release = read_pin().version
    major = release.partition(".")[0]
    name, prefix = f"zheap-{major}", f"/usr/lib/zheap/{major}"
    tree.assemble()
    tree.check()

    build = _build(prefix)
    with build.lock():
        build.configure()
        build.compile()
        root = build.folder / "debian" / name
        if root.exists():
            shutil.rmtree(root)
        (root / "DEBIAN").mkdir(parents=True)
        build.install(root)
        _add_documents(root / "usr/share/doc" / name)

        files = sorted(path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
        control = CONTROL.format(
            name=name,
            version=f"{release}-{revision}",
            architecture=_ask(["dpkg", "--print-architecture"], ROOT),
            kilobytes=sum(path.stat().st_size // 1024 + 1 for path in files),
            libraries=_libraries(files, build.folder),
            prefix=prefix,
            port=PORT,
        )
        (root / "DEBIAN/control").write_text(control)
        scratch = build.folder / f"zheap-{release}.deb"
        run(["dpkg-deb", "--root-owner-group", "--build", root, scratch], quiet=True)
        shutil.move(scratch, ROOT / scratch.name)
    say(f"Wrote {scratch.name}")
