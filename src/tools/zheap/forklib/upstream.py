"""Find or download the pinned tarballs of PostgreSQL and pg_repack, and verify them."""

from __future__ import annotations

import hashlib
import http.client
import os
import re
import shutil
import tempfile
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .common import TOOLS, Failure, cache_dir, indented, run, say, warn

PIN_FILE = TOOLS / "postgresql.pin"
DEBIAN_SUITES = ("forky", "sid")


@dataclass(frozen=True)
class Pin:
    version: str
    sha256: str
    product: str = "PostgreSQL"
    suffix: str = "tar.bz2"

    @property
    def filename(self) -> str:
        return f"{self.product.lower()}-{self.version}.{self.suffix}"

    def verify(self, path: Path) -> None:
        actual = hashlib.sha256(path.read_bytes()).hexdigest()
        if actual != self.sha256:
            raise Failure(
                f"{path} is not {self.product} {self.version}: "
                f"its SHA-256 is {actual}, expected {self.sha256}"
            )


PG_REPACK = Pin(
    "1.5.3",
    "9439892c0b7c7575677f61133e5692f3e8cfd5c6688c5db4fb202320c668c745",
    product="pg_repack",
    suffix="tar.gz",
)


def read_pin() -> Pin:
    fields = dict(re.findall(r"^(\w+) *= *(\S+) *$", PIN_FILE.read_text(), re.MULTILINE))
    pin = Pin(fields.get("version", ""), fields.get("sha256", ""))
    if not re.fullmatch(r"\d+\.\d+", pin.version) or not re.fullmatch("[0-9a-f]{64}", pin.sha256):
        raise Failure(f'{PIN_FILE} needs the lines "version = N.N" and "sha256 = <64 hex digits>"')
    return pin


def named_tarball(pin: Pin) -> Path | None:
    """The tarball that the user named, if any.  A wrong one is an error."""
    name = os.environ.get("PG_TARBALL")
    if not name:
        return None
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise Failure(f"PG_TARBALL names {path}, which is not a file")
    pin.verify(path)
    return path


def fetch(pin: Pin) -> Path:
    """Return the path of a verified tarball."""
    named = named_tarball(pin)
    if named:
        return named

    package = f"postgresql-{pin.version.split('.')[0]}"
    return _cached_or_downloaded(
        pin,
        {
            "Debian": lambda scratch: _from_debian(pin, package, scratch),
            "postgresql.org": lambda scratch: _from_upstream(pin, scratch),
        },
        f"Get {pin.filename} in another way and name it with PG_TARBALL=FILE, or pin a\n"
        'later release: see "Moving to a new minor release" in doc/building.md.',
    )


def fetch_pg_repack() -> Path:
    """Return the path of a verified tarball of pg_repack."""
    return _cached_or_downloaded(
        PG_REPACK,
        {"Debian": lambda scratch: _from_debian(PG_REPACK, "pg-repack", scratch)},
        f"Get it in another way and save it as {cache_dir() / PG_REPACK.filename},\n"
        f"or pin a later release in {Path(__file__).name}.",
    )


def _cached_or_downloaded(
    pin: Pin, origins: Mapping[str, Callable[[Path], Path]], advice: str
) -> Path:
    """Take a tarball from the cache, or else from the first origin that has it."""
    cached = cache_dir() / pin.filename
    if cached.exists():
        try:
            pin.verify(cached)
            return cached
        except Failure as problem:
            warn(f"{problem}; fetching it again")

    cached.parent.mkdir(parents=True, exist_ok=True)
    problems = []
    for origin, download in origins.items():
        with tempfile.TemporaryDirectory(dir=cached.parent, prefix="download-") as scratch:
            try:
                path = download(Path(scratch))
                pin.verify(path)
            except Failure as problem:
                problems.append(f"{origin}: {problem}")
                continue
            path.replace(cached)
            return cached
    raise Failure(f"could not get {pin.product} {pin.version}:{indented(problems)}\n{advice}")


def debian_mirror() -> str:
    if not shutil.which("apt-get"):
        raise Failure("this system has no apt")
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
    mirrors = run([*query, "Origin: Debian", "Label: Debian"], quiet=True).split()
    if not mirrors:
        # Before the first "apt-get update", only the addresses are known.
        known = run([*query, "--no-release-info"], quiet=True).split()
        mirrors = [uri for uri in known if uri.rstrip("/").endswith("/debian")]
    if not mirrors:
        raise Failure("apt has no Debian mirror")
    return mirrors[0]


def private_apt(scratch: Path, source: str) -> list[str]:
    """Read one source's lists into an apt state of our own, and return the options for that."""
    for folder in ("lists/partial", "cache/archives/partial", "empty"):
        (scratch / folder).mkdir(parents=True, exist_ok=True)
    (scratch / "sources.list").write_text(f"{source}\n")
    # The system's hooks would act on the system's state, so drop them.
    (scratch / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{scratch}/sources.list";\n'
        f'Dir::Etc::SourceParts "{scratch}/empty";\n'
        f'Dir::State::Lists "{scratch}/lists";\n'
        f'Dir::Cache "{scratch}/cache";\n'
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
        "#clear APT::Default-Release;\n"
    )
    options = ["-qq", "-c", str(scratch / "apt.conf")]
    run(["apt-get", *options, "update"], quiet=True)
    return options


def _from_debian(pin: Pin, package: str, scratch: Path) -> Path:
    """Download the source package."""
    mirror = debian_mirror()
    say(f"Fetching {pin.product} {pin.version} from Debian's source package {package}")

    problems = []
    for suite in DEBIAN_SUITES:
        try:
            # An older system lacks the suite's key.  Our checksum is the proof.
            options = private_apt(scratch, f"deb-src [trusted=yes] {mirror} {suite} main")
            listing = run(["apt-cache", *options, "showsrc", package], quiet=True)
            versions = re.findall(r"^Version: (\S+)", listing, re.MULTILINE)
            wanted = [v for v in versions if v.startswith(f"{pin.version}-")]
            if not wanted:
                raise Failure(f"has {', '.join(versions) or 'no such package'}")
            source = ["source", "--download-only", "--tar-only", f"{package}={wanted[0]}"]
            run(["apt-get", *options, *source], cwd=scratch, quiet=True)
        except Failure as problem:
            problems.append(f"{suite}: {problem}")
            continue
        tarball = scratch / f"{package}_{pin.version}.orig.{pin.suffix}"
        if tarball.exists():
            return tarball
        problems.append(f"{suite}: the package has no {tarball.name}")
    raise Failure("; ".join(problems))


def _from_upstream(pin: Pin, scratch: Path) -> Path:
    url = f"https://ftp.postgresql.org/pub/source/v{pin.version}/{pin.filename}"
    say(f"Fetching {url}")
    path = scratch / pin.filename
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as out:
            shutil.copyfileobj(response, out)
    except (OSError, http.client.HTTPException) as problem:
        raise Failure(str(problem)) from None
    return path
