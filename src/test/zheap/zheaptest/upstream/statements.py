"""Just enough SQL lexing to tell whether a statement promises a row order."""

import re
from itertools import pairwise

TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n]* | /\*.*?\*/ )
    | [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*"
    | (?P<dollar> \$(?:[^\W\d]\w*)?\$ ) .*? (?P=dollar)
    | \\; | \\copy\b | (?P<meta> \\[^\n]* )
    | \w[\w$]* | \S
    """,
    re.VERBOSE | re.DOTALL,
)

QUERIES = {"select", "table", "values", "with", "insert", "update", "delete", "merge"}

# These return a stream, whose order is its meaning.
DECODING = re.compile(r"pg_logical_slot_(get|peek)_(binary_)?changes")

# A statement as its tokens, in lower case.
Statement = list[str]


def split(text: str) -> list[tuple[Statement, int]]:
    """Return the statements of psql input, each with the offset of its end."""
    found: list[tuple[Statement, int]] = []
    tokens: Statement = []
    depth = 0
    for match in TOKEN.finditer(text):
        token = match[0].lower()
        if match["comment"]:
            continue
        if match["meta"] or (token == ";" and depth <= 0):
            # \g and its variants send the query; other commands are their own.
            if match["meta"] and not (tokens and re.match(r"\\g\b", token)):
                tokens = [token]
            if tokens:
                found.append((tokens, match.end()))
            tokens, depth = [], 0
            continue
        depth += (token == "(") - (token == ")")
        tokens.append(token)
    if tokens:
        found.append((tokens, len(text)))
    return found


def top_level(tokens: Statement) -> Statement:
    """Drop whatever is in parentheses, unless they hold the query itself."""
    kept: Statement = []
    depth = 0
    for position, token in enumerate(tokens):
        depth += (token == "(") - (token == ")")
        if depth == 0 and token == ")" and not kept and tokens[0] == "(":
            rest = top_level(tokens[position + 1 :])
            if {"union", "intersect", "except"} & set(rest):
                return ["select", *rest]
            return top_level(tokens[1:position]) + rest
        if depth == 0 and token != ")":
            kept.append(token)
    return kept


class OrderTracker:
    """Judges statements in sequence, remembering cursors and prepared ones."""

    def __init__(self) -> None:
        self.named: dict[str, bool] = {}

    def any_order(self, tokens: Statement) -> bool:
        """Is this a query whose rows may come in any order?"""
        words = top_level(tokens)
        if not words or any(map(DECODING.fullmatch, tokens)):
            return False
        verb = words[0]
        if verb in ("declare", "prepare"):
            opener = "for" if verb == "declare" else "as"
            if opener in tokens:
                query = tokens[tokens.index(opener) + 1 :]
                self.named[tokens[1]] = self.any_order(query)
            return False
        if verb == "fetch":
            return self.named.get(words[-1], False)
        if verb == "execute":
            return len(words) > 1 and self.named.get(words[1], False)
        if verb in ("copy", "\\copy"):
            return "to" in words and (tokens[1] != "(" or self.any_order(tokens[1:]))
        return verb in QUERIES and ("order", "by") not in pairwise(words)
