"""Find the type names that C source defines, which pgindent must be told."""

from __future__ import annotations

import re

_NOT_CODE = re.compile(
    r"""/\*.*?\*/ | //[^\n]* | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
        | ^[ \t]*\#(?:/\*.*?\*/|\\\n|[^\n])*""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_ATTRIBUTE = re.compile(r"\b(pg_attribute_\w+|pg_node_attr)\s*\((?:[^()]|\([^()]*\))*\)")


def _declaration(code: str, start: int) -> str:
    """The text up to the closing semicolon, without what is in braces or brackets."""
    depth = 0
    kept = []
    for position in range(start, len(code)):
        character = code[position]
        if character in "{[":
            depth += 1
        elif character in "}]":
            depth -= 1
            kept.append(" ")
        elif depth == 0:
            if character == ";":
                break
            kept.append(character)
    return "".join(kept)


def find_typedefs(source: str) -> set[str]:
    code = _ATTRIBUTE.sub(" ", _NOT_CODE.sub(" ", source))
    names = set()
    for keyword in re.finditer(r"\btypedef\b", code):
        text = _declaration(code, keyword.end())
        if function := re.search(r"\(\s*\*?\s*(\w+)\s*\)\s*\(", text) or re.search(
            r"(\w+)\s*\(", text
        ):
            names.add(function[1])
        else:
            names.update(re.findall(r"(\w+)\s*(?:,|$)", text))
    return names
