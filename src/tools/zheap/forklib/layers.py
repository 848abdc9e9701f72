"""Check that the engine's folders form layers, and that its files form no circle.

A file uses another if it includes it, or names a function or variable that the other
defines, also by way of a header's inline function.  A call through a pointer names
nothing, so callbacks may go upward.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath

ACCESS = "src/backend/access/"
HEADERS = "src/include/access/"

# Lowest first.  The folder "zheap/page" has the header zheap_page.h, and so on.
LAYERS = (
    "undo/storage",
    "undo/rollback",
    "undo/past",
    "undo/horizon",
    "undo",
    "zheap/row",
    "zheap/leftover",
    "zheap/page",
    "zheap/version",
    "zheap/scan",
    "zheap/lock",
    "zheap/index",
    "zheap/modify",
    "zheap/maint",
    "zheap/past",
    "zheap",
    "zedstore/encoding",
    "zedstore/file",
    "zedstore/group",
    "zedstore/scan",
    "zedstore/pack",
    "zedstore",
)

# These are below all of their module's layers.  What they offer is judged where it is used.
PUBLIC_HEADERS = {
    "undo_format.h": "undo/storage",
    "undo.h": "undo/storage",
    "zheap_format.h": "zheap/row",
    "zheap.h": "zheap/row",
    "zedstore_format.h": "zedstore/encoding",
    "zedstore.h": "zedstore/encoding",
}

# The table of undo's clients names their callbacks.
CALLBACKS = {
    ACCESS + "undo/rollback/undo_clients.c": {
        *("zheap.h", "zheap_format.h", "zheap_undo"),
        *("zedstore.h", "zedstore_format.h", "zedstore_undo"),
    }
}

# All that the rest of the server may include of zheap, and the only names that it may use.
ENGINE_HEADER = "zheap_engine.h"
INTERFACE = {"zheap.h", "zheap_format.h", ENGINE_HEADER}

_NOT_CODE = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_INCLUDE = re.compile(r'^#include "access/(\w+\.h)"', re.MULTILINE)
# pgindent puts a function's name first on the line after its type, and indents all locals.
_FUNCTION = re.compile(r"^(?!static)\w.*\n(\w+)\(", re.MULTILINE)
_VARIABLE = re.compile(r"^(?!static|typedef|extern)\w[\w \t*]*?\b(\w+)(?: =|;)", re.MULTILINE)
_INLINE = re.compile(r"^static .*inline.*\n(\w+)\(((?:.*\n)*?)}$", re.MULTILINE)
_DECLARATION = re.compile(r"^(?:pg_noreturn )?extern [^;]*;", re.MULTILINE)


def _layer(path: str) -> str | None:
    """The layer that a file is in, or would be if LAYERS had it; None outside the engine."""
    file = PurePosixPath(path)
    if path.startswith((ACCESS + "undo/", ACCESS + "zheap/", ACCESS + "zedstore/")):
        return str(file.parent.relative_to(ACCESS))
    if not re.fullmatch(HEADERS + r"(undo|zheap|zedstore)(_\w+)?\.h", path):
        return None
    if file.name == ENGINE_HEADER:
        return "zheap"
    return PUBLIC_HEADERS.get(file.name, file.stem.replace("_", "/"))


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


def _uses(sources: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    """Each use of one of the engine's files, as the user, the name and the file."""
    code = {path: _NOT_CODE.sub("", text) for path, text in sources.items()}
    owners = {
        name: path
        for path, text in code.items()
        if path.endswith(".c") and _layer(path)
        for name in _FUNCTION.findall(text) + _VARIABLE.findall(text)
    }
    inlines = {
        name: _words(body)
        for path, text in code.items()
        if path.endswith(".h")
        for name, body in _INLINE.findall(text)
    }
    for path, text in sorted(sources.items()):
        names = _words(_DECLARATION.sub("", code[path]))
        while _layer(path) and (more := {w for n in names for w in inlines.get(n, ())} - names):
            names |= more
        for header in _INCLUDE.findall(text):
            if _layer(HEADERS + header):
                yield path, header, HEADERS + header
        for name in sorted(names & owners.keys()):
            if owners[name] != path:
                yield path, name, owners[name]


def find_violations(sources: dict[str, str]) -> list[str]:
    """Say what is wrong with these C files and headers, given by path and text."""
    ranks = {path: LAYERS.index(layer) for path in sources if (layer := _layer(path)) in LAYERS}
    problems = [f"{path} is in no layer" for path in sources if _layer(path) and path not in ranks]
    offered = set(INTERFACE)
    for header in INTERFACE:
        offered |= _words(_NOT_CODE.sub("", sources.get(HEADERS + header, "")))

    order: TopologicalSorter[str] = TopologicalSorter()
    for user, name, used in _uses(sources):
        if used not in ranks or name in CALLBACKS.get(user, ()):
            continue
        if user in ranks:
            if user.endswith(".c"):
                order.add(user, used)
            public = PurePosixPath(user).name in PUBLIC_HEADERS and used.endswith(".c")
            if ranks[used] > ranks[user] and not public:
                problems.append(f"{user} uses {name}, from the higher layer {_layer(used)}")
        outside = "zedstore" in user or (user.startswith("src/backend/") and user not in ranks)
        if outside and "zheap" in used and name not in offered:
            problems.append(f"{user} uses {name}, which {ENGINE_HEADER} does not offer")
    try:
        order.prepare()
    except CycleError as circle:
        problems.append("these files form a circle: " + " <- ".join(circle.args[1]))
    return problems
