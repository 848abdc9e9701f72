"""Split a test's output into statements and results, in a canonical row order.

Only the rows of a query without a top-level ORDER BY are sorted.  Whatever is
not understood stays as it is, and so has to match exactly.
"""

import re
from dataclasses import dataclass, field

from . import statements

RULE = re.compile(r"-+(\+-+)*")
FOOTER = re.compile(r"\((\d+) rows?\)")
CONTINUED = re.compile(r"\+(\||$)")
MESSAGE = re.compile(r"[A-Z]+:  ")
COPY_DATA = re.compile(
    r"^([ \t]*\\?copy\b[^;\n]*\bfrom\s+stdin\b[^\n]*\n)(?:[^;\n]*\n)*?\\\.$",
    re.IGNORECASE | re.MULTILINE,
)
STEP = re.compile(r"step (\S+): (.*)", re.DOTALL)


@dataclass
class Block:
    """Some echoed input and the output that follows it."""

    lineno: int
    echo: list[str] = field(default_factory=list)
    output: list[str] = field(default_factory=list)
    title: str = ""

    @property
    def lines(self) -> tuple[str, ...]:
        """The block as it would be printed."""
        return (*self.echo, *self.output)


def table_end(lines: list[str], start: int) -> int | None:
    """If a result's header is at start, return the position of its footer."""
    header, rule = [*lines[start : start + 2], ""][:2]
    # A comment can look like a rule, but is rarely as wide as the line above.
    # Characters of another width than one can change the length of a header.
    if not RULE.fullmatch(rule) or (len(header) != len(rule) and header.isascii()):
        return None
    for position in range(start + 2, len(lines)):
        if FOOTER.fullmatch(lines[position]):
            return position
        if not lines[position]:
            break
    return None


def sorted_rows(lines: list[str], footer: str) -> list[str]:
    """Sort a result's rows, keeping the lines of each row together."""
    count = int(footer[1:].split()[0])
    if len(lines) == count:
        return sorted(lines)
    rows: list[list[str]] = []
    for line in lines:
        if rows and CONTINUED.search(rows[-1][-1]):
            rows[-1].append(line)
        else:
            rows.append([line])
    if len(rows) != count:
        return lines
    return [line for row in sorted(rows) for line in row]


def sort_tables(output: list[str], limit: int) -> None:
    """Sort the rows of the first few results in output."""
    position = 0
    while position < len(output) and limit > 0:
        end = table_end(output, position)
        if end is not None:
            body = slice(position + 2, end)
            output[body] = sorted_rows(output[body], output[end])
            position = end
            limit -= 1
        position += 1


def one_line(text: str) -> str:
    """Shorten a statement to a title."""
    return " ".join(re.sub(r"(?m)^\s*--.*", "", text).split())[:100].rstrip()


def parse_psql(text: str, script: str) -> list[Block]:
    """Parse what psql --echo-all printed for script."""
    echoed = set(COPY_DATA.sub(r"\1", script).split("\n"))
    lines = text.split("\n")
    blocks = [Block(1)]
    position = 0
    while position < len(lines):
        line = lines[position]
        end = position
        if line in echoed and (line or not blocks[-1].output):
            if blocks[-1].output:
                blocks.append(Block(position + 1))
            blocks[-1].echo.append(line)
        else:
            end = table_end(lines, position) or position
            blocks[-1].output += lines[position : end + 1]
        position = end + 1

    tracker = statements.OrderTracker()
    for block in blocks:
        source = "\n".join(block.echo)
        last_line = source.rfind("\n") + 1
        # Any statement that ends on the last line may be the one that printed.
        verdicts = []
        title_start = 0
        is_copy = False
        for tokens, end in statements.split(source):
            any_order = tracker.any_order(tokens)
            if end > last_line:
                verdicts.append(any_order)
                is_copy = tokens[0] in ("copy", "\\copy")
            else:
                title_start = end
        block.title = one_line(source[title_start:])
        if verdicts and all(verdicts):
            if not is_copy:
                sort_tables(block.output, len(verdicts))
            elif not any(MESSAGE.match(line) for line in block.output):
                block.output.sort()
    return blocks


def parse_isolation(text: str, spec: str) -> list[Block]:
    """Parse what isolationtester printed for spec."""
    bodies = {
        name.strip('"'): body.strip()
        for name, body in re.findall(r'\bstep\s+("[^"]+"|\w+)\s*\{([^}]*)\}', spec)
    }
    blocks = [Block(1)]
    for lineno, line in enumerate(text.split("\n"), 1):
        if STEP.match(line) or line.startswith("starting permutation: "):
            blocks.append(Block(lineno, [line]))
        else:
            blocks[-1].output.append(line)

    tracker = statements.OrderTracker()
    permutation = 0
    for block in blocks[1:]:
        step = STEP.match(block.echo[0])
        if step is None:
            permutation += 1
        block.title = f"permutation {permutation}, {step[1] if step else 'setup'}"
        if step is None or any(line.startswith("ERROR:") for line in block.output):
            continue
        verdicts = []
        for tokens, _ in statements.split(bodies.get(step[1], "")):
            any_order = tracker.any_order(tokens)
            if returns_rows(tokens):
                verdicts.append(any_order)
        # Results beyond the step's own come from the teardown.
        if all(verdicts):
            sort_tables(block.output, len(verdicts))
    return blocks


def returns_rows(tokens: statements.Statement) -> bool:
    """Might isolationtester print a result for this statement?"""
    if tokens[0] in ("insert", "update", "delete", "merge"):
        return "returning" in tokens
    return tokens[0] in {"(", "fetch", "execute", "explain", "show", *statements.QUERIES}
