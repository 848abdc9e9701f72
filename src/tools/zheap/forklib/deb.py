"""Write the Debian packages.

One is installed beside Debian's PostgreSQL, and touches nothing but its own folders.
The other takes its place, so that postgresql-common runs the clusters; like
Debian's, it has JIT in a package of its own.

They are built with configure, since only that makes the bitcode for JIT to inline.
"""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from . import tree
from .common import ROOT, STAGE, TOOLS, TREE, Failure, jobs, locked, run, say
from .upstream import read_pin
from .workspace import copy_changed

FEATURES = [
    *("--enable-nls", "--with-system-tzdata=/usr/share/zoneinfo", "--with-uuid=e2fs"),
    *(f"--with-{name}" for name in ("gssapi", "icu", "ldap", "openssl", "pam", "selinux")),
    *(f"--with-{name}" for name in ("libcurl", "libnuma", "liburing", "libxml", "libxslt")),
    *(f"--with-{name}" for name in ("llvm", "lz4", "zstd", "systemd", "perl", "python", "tcl")),
]

# What only these modules need is recommended, and not required.
OPTIONAL = re.compile(r"llvmjit|plperl|plpython|pltcl|libpq-oauth")

JIT_FILES = ("bitcode", "llvmjit*")

SUMMARY = "PostgreSQL with a storage engine that updates rows in place"


@dataclass(frozen=True)
class Flavor:
    name: str
    version: str
    options: list[str]
    description: str
    depends: str
    fields: dict[str, str] = field(default_factory=dict)
    scripts: tuple[str, ...] = ()
    socket_dir: str = "/tmp"
    # Lines for postgresql.conf.sample.
    settings: tuple[str, ...] = ()
    # The package for JIT_FILES, if they go apart.
    jit: Flavor | None = None


def _flavors(major: str, version: str, llvm: str) -> list[Flavor]:
    lib, share = f"/usr/lib/postgresql/{major}", f"/usr/share/postgresql/{major}"
    languages = [f"postgresql-{name}-{major}" for name in ("plperl", "plpython3", "pltcl")]
    replaced = ", ".join([f"postgresql-client-{major}", *languages])
    contents = "The server, its clients, contrib, and the files for building extensions.\n "
    beside = Flavor(
        f"zheap-{major}",
        version,
        # Debian gives its clusters the ports from 5432 up.
        [f"--prefix=/usr/lib/zheap/{major}", "--with-pgport=5532"],
        f"{contents}It is in /usr/lib/zheap/{major}, and uses port 5532.  No cluster is created.",
        "tzdata",
        settings=(
            f"extension_control_path = '$system:{share}'",
            f"dynamic_library_path = '$libdir:{lib}/lib'",
        ),
    )
    # An extension whose bitcode is from a newer LLVM conflicts with just this one.
    jit = Flavor(
        f"postgresql-{major}-jit",
        f"1:{version}",
        [],
        "The compiler for expressions, and the server's bitcode.",
        f"postgresql-{major} (= 1:{version})",
        {"Provides": f"postgresql-{major}-jit-llvm (= {llvm})"},
    )
    # Under another name it would push Debian's package out, and a later purge of that
    # drops all clusters.  The epoch keeps Debian's next version from replacing it.
    instead = Flavor(
        f"postgresql-{major}",
        f"1:{version}",
        [f"--prefix={lib}", f"--datadir={share}", "--sysconfdir=/etc/postgresql-common"],
        f"{contents}It takes the place of Debian's PostgreSQL {major}, and runs its clusters.",
        "locales | locales-all, postgresql-common, ssl-cert, tzdata",
        {
            "Provides": f"{replaced}, postgresql-client, postgresql-contrib-{major}",
            # It has that one's files, but only suggests the compilers.
            "Conflicts": f"{replaced}, postgresql-server-dev-{major}",
            "Replaces": f"{replaced}, postgresql-server-dev-{major}",
        },
        scripts=("postinst", "prerm"),
        socket_dir="/var/run/postgresql",
        jit=jit,
    )
    return [beside, instead]


def _ask(command: list[str | Path], folder: Path = ROOT) -> str:
    """The last line that a tool prints, which follows any warnings."""
    # Leave out debug information, and the flags that name the build's folder.
    env = dict(os.environ, DEB_CFLAGS_MAINT_STRIP="-g", DEB_BUILD_MAINT_OPTIONS="reproducible=-all")
    return run(command, cwd=folder, env=env, quiet=True).splitlines()[-1]


def _version() -> str:
    header = (ROOT / "src/include/utils/zheap_release.h").read_text()
    return f"{read_pin().version}+zheap{re.findall(r'RELEASE .([0-9.]+)', header)[0]}-1"


def _maintainer() -> str:
    """Whoever Debian's variables name, or else the author of the last commit."""
    name = os.environ.get("DEBFULLNAME") or _ask(["git", "log", "-1", "--format=%an"])
    address = os.environ.get("DEBEMAIL") or _ask(["git", "log", "-1", "--format=%ae"])
    return address if "<" in address else f"{name} <{address}>"


def _build(flavor: Flavor, folder: Path, root: Path, llvm: str) -> None:
    """Build from nothing, which ccache makes cheap, and install under a root."""
    # PGXS records the compilers' commands and the tools' paths, which must work on
    # other machines.  So prefer the system's, and reach ccache through PATH.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    env["PATH"] = f"/usr/lib/ccache:/usr/bin:{env['PATH']}"
    options = [*FEATURES, *flavor.options]
    options += ["CC=gcc", f"CLANG=clang-{llvm}", f"LLVM_CONFIG=llvm-config-{llvm}"]
    for kind in ("CFLAGS", "CPPFLAGS", "LDFLAGS"):
        options.append(f"{kind}={_ask(['dpkg-buildflags', '--get', kind])}")

    say(f"Building {flavor.name} in {folder}")
    run([TREE / "configure", *options], cwd=folder, env=env, quiet=True)
    with (folder / "src/include/pg_config.h").open("a") as header:
        header.write(f'#define DEFAULT_PGSOCKET_DIR "{flavor.socket_dir}"\n')
    run(["make", "-s", f"-j{jobs()}", "world-bin"], cwd=folder, env=env, quiet=True)
    run(["make", "-s", "install-world-bin", f"DESTDIR={root}"], cwd=folder, env=env, quiet=True)
    if flavor.settings:
        with next(root.rglob("postgresql.conf.sample")).open("a") as sample:
            sample.write("\n# The extensions that are installed for Debian's PostgreSQL\n")
            sample.writelines(f"{line}\n" for line in flavor.settings)


def _add_documents(folder: Path) -> None:
    pages = [str(path.relative_to(ROOT)) for path in (ROOT / "doc").glob("*.*")]
    copy_changed(ROOT, ["README.md", "CHANGELOG.md", *pages], folder)
    licences = (path.read_text() for path in (ROOT / "LICENSE", TREE / "COPYRIGHT"))
    (folder / "copyright").write_text("\n\n".join(licences))


def _libraries(files: list[Path], folder: Path) -> dict[str, str]:
    """The packages with the shared libraries that these files need, by control field."""
    # dpkg-shlibdeps insists on this file.
    (folder / "debian/control").touch()
    programs = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    optional = [path for path in programs if OPTIONAL.search(path.name)]
    required = [path for path in programs if path not in optional]
    arguments = [*required, "-dRecommends", *optional] if required else optional
    listing = run(["dpkg-shlibdeps", "-O", *arguments], cwd=folder, quiet=True)
    return dict(re.findall(r"^shlibs:(\w+)=(.*)", listing, re.MULTILINE))


def _write_package(flavor: Flavor, folder: Path, llvm: str) -> None:
    root = folder / "debian" / flavor.name
    (root / "DEBIAN").mkdir()
    _add_documents(root / "usr/share/doc" / flavor.name)

    files = sorted(path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    libraries = _libraries(files, folder)
    recommended = [libraries.get("Recommends"), flavor.jit.name if flavor.jit else None]
    control = {
        "Package": flavor.name,
        "Version": flavor.version,
        "Architecture": _ask(["dpkg", "--print-architecture"]),
        "Maintainer": _maintainer(),
        "Installed-Size": str(sum(path.stat().st_size // 1024 + 1 for path in files)),
        "Depends": f"{libraries['Depends']}, {flavor.depends}",
        "Recommends": ", ".join(filter(None, recommended)),
        "Suggests": f"clang-{llvm}, gcc, llvm-{llvm}, make",
        **flavor.fields,
        "Section": "database",
        "Priority": "optional",
        "Description": f"{SUMMARY}\n {flavor.description}",
    }
    (root / "DEBIAN/control").write_text("".join(f"{k}: {v}\n" for k, v in control.items() if v))
    copy_changed(TOOLS / "debian", flavor.scripts, root / "DEBIAN")

    scratch = folder / f"{flavor.name}_{_version()}_{control['Architecture']}.deb"
    run(["dpkg-deb", "--root-owner-group", "--build", root, scratch], quiet=True)
    shutil.move(scratch, ROOT / scratch.name)
    say(f"Wrote {scratch.name}")


def _build_and_write(flavor: Flavor, llvm: str) -> None:
    folder = STAGE / "deb"
    if folder.exists():
        shutil.rmtree(folder)
    root = folder / "debian" / flavor.name
    root.mkdir(parents=True)
    _build(flavor, folder, root, llvm)
    if flavor.jit:
        for path in [path for pattern in JIT_FILES for path in root.glob(f"**/lib/{pattern}")]:
            target = root.with_name(flavor.jit.name) / path.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        _write_package(flavor.jit, folder, llvm)
    _write_package(flavor, folder, llvm)


def write_packages() -> None:
    if not shutil.which("dpkg-shlibdeps"):
        raise Failure('"make deb" needs Debian or a derivative, with the package dpkg-dev')
    tree.assemble()
    tree.check()
    major = read_pin().version.partition(".")[0]
    llvm = _ask(["/usr/bin/llvm-config", "--version"]).partition(".")[0]
    with locked(STAGE / "deb.lock"):
        for flavor in _flavors(major, _version(), llvm):
            _build_and_write(flavor, llvm)
