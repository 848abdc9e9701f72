"""Compare what two sets of server headers compile into a module.

abidiff compares the types.  Macros, declarations and inline functions leave no trace in
debug information, so their preprocessed text is compared.  Additions to those are no change.
"""

import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .cluster import SetupError

# Templates and lists, and headers for frontends, other platforms or optional libraries.
LEFT_OUT = re.compile(
    r"""^(fe_utils|pch|snowball|port/(atomics|win32|aix|cygwin|darwin|\w*bsd|linux|solaris))
    | ^(postgres_fe|jit/(llvmjit|Section)|rusagestub|libpq/(be-gssapi|pg-gssapi|libpq-be-fe))
    | ^common/(fe_memutils|logging|restricted_token|unicode_\w+_table|unicode_norm_|openssl)
    | ^(lib/(simplehash|sort_template|radixtree)|regex/reg(errs|custom|guts)|getopt_long)
    | (rmgr|kw|cmdtag|lwlock)list\.h$ | ^port/pg_pthread | ^nodes/nodetags""",
    re.VERBOSE,
)

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|\w+|\S')
_TYPE_CHANGE = re.compile(r"(?:underlying type )?'(?:struct|union|enum) (\w+)' changed:")
_INSERTED = re.compile(r"^'.*?(\w+)(?:\[\d+\])*', at offset|^'\w+::(\w+)' value")
# Headings, and references to a type whose changes are reported by themselves.
_NO_NEWS = re.compile(
    r"type size hasn't changed|\d+ (data member|enumerator) insertions?:|details were reported"
    r"|there are data member changes:|type 'typedef \w+' of '[\w:]+' changed(:|, as)|.* summary: "
)


@dataclass(frozen=True)
class Headers:
    """The folders that hold a server's headers, the first of which has precedence."""

    folders: Sequence[Path]

    @staticmethod
    def of_build(builddir: Path) -> "Headers":
        """Return those of a meson build.  The last folder is the source's src/include."""
        info = json.loads((builddir / "meson-info/meson-info.json").read_text())
        source = Path(info["directories"]["source"])
        return Headers(
            [builddir / "src/include", source / "src/pl/plpgsql/src", source / "src/include"]
        )

    def compile(self, *arguments: str | Path) -> str:
        """Run the compiler with these headers."""
        includes = [f"-I{folder}" for folder in self.folders]
        # An assertion's line number is no part of the interface.
        fixed = ["-D_GNU_SOURCE", "-w", "-D__LINE__=0", '-D__FILE__=""']
        command = ["gcc", *fixed, *includes, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SetupError(f"gcc failed:\n{done.stderr[:4000]}")
        return done.stdout


def _include_all(stock: Headers) -> str:
    top = stock.folders[-1]
    names = sorted(str(path.relative_to(top)) for path in top.rglob("*.h"))
    generated = ["utils/fmgroids.h", "utils/fmgrprotos.h", "plpgsql.h"]
    wanted = ["postgres.h", *(name for name in names if not LEFT_OUT.search(name)), *generated]
    return "".join(f'#include "{name}"\n' for name in wanted)


def _declarations(text: str) -> Iterator[list[str]]:
    """Split preprocessed C into its declarations and function definitions, as tokens."""
    tokens: list[str] = []
    depth, is_function = 0, False
    for token in _TOKEN.findall(re.sub(r"(?m)^#.*", "", text)):
        if token == "{" and depth == 0:
            is_function = tokens[-1] == ")" and tokens[0] == "static"
        depth += (token == "{") - (token == "}")
        tokens.append(token)
        if depth == 0 and (token == ";" or (token == "}" and is_function)):
            yield tokens
            tokens, is_function = [], False


def _defines_type(tokens: list[str]) -> bool:
    return "{" in tokens and tokens[0] in ("typedef", "struct", "union", "enum")


def _type_name(tokens: list[str]) -> str | None:
    """Return a way to name the type that a declaration defines."""
    head = [token for token in tokens[: tokens.index("{")] if token != "typedef"]
    if len(head) == 2 and head[0] in ("struct", "union", "enum"):
        return " ".join(head)
    return tokens[-2] if tokens[0] == "typedef" and tokens[-3] == "}" else None


def _type_changes(report: str) -> Iterator[str]:
    """Put abidiff's report into one line for each change."""
    enclosing = [(-1, "abidiff")]
    for indent, line in re.findall(r"(?m)^( *)(\S.*)", report):
        enclosing = [entry for entry in enclosing if entry[0] < len(indent)]
        name = enclosing[-1][1]
        if changed := _TYPE_CHANGE.fullmatch(line):
            enclosing.append((len(indent), changed[1]))
        elif inserted := _INSERTED.match(line):
            yield f"{name} gains {inserted[1] or inserted[2]}"
        elif sizes := re.match(r"type size changed from (\d+) to (\d+)", line):
            yield f"{name} {'grows' if int(sizes[1]) < int(sizes[2]) else 'shrinks'}"
        elif not _NO_NEWS.match(line):
            yield f"{name}: {line}"


def differences(stock: Headers, ours: Headers, scratch: Path) -> set[str]:
    """Return a line for each thing that a module sees differently with our headers."""
    probe = scratch / "probe.c"
    probe.write_text(_include_all(stock))
    macros = [set(side.compile("-E", "-dM", probe).splitlines()) for side in (stock, ours)]
    found = {"macro " + re.split(r"[ (]", line)[1] for line in macros[0] - macros[1]}

    theirs, mine = (list(_declarations(side.compile("-E", "-P", probe))) for side in (stock, ours))
    kept = set(map(tuple, mine))
    types = {name for tokens in theirs if _defines_type(tokens) and (name := _type_name(tokens))}
    for tokens in theirs:
        if tuple(tokens) not in kept and not (_defines_type(tokens) and _type_name(tokens)):
            found.add("declaration " + " ".join(tokens)[:100])

    with probe.open("a") as source:
        source.writelines(f"{name} *probe_{n};\n" for n, name in enumerate(sorted(types)))
    libraries = [scratch / "stock.so", scratch / "ours.so"]
    for side, library in zip((stock, ours), libraries, strict=True):
        side.compile("-g", "-shared", "-fPIC", "-o", library, probe)
    options = ["--leaf-changes-only", "--harmless", "--no-show-locs", "--no-default-suppression"]
    done = subprocess.run(
        ["abidiff", *options, *libraries], capture_output=True, text=True, check=False
    )
    # The two lowest bits stand for errors, and the others for changes.
    if done.returncode & 3:
        raise SetupError(f"abidiff failed:\n{done.stderr}")
    (scratch / "abidiff.txt").write_text(done.stdout)
    return found | set(_type_changes(done.stdout))
