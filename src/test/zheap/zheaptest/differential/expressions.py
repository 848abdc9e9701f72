"""Random columns of edge values, and random expressions and aggregates over them."""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from random import Random

INTEGERS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
NUMBERS = (*INTEGERS, *FLOATS, "numeric")
TIMES = ("date", "timestamp", "timestamptz")
TEXTS = ("text", "bpchar")
TYPES = (*NUMBERS, *TIMES, *TEXTS, "bool", "uuid", "interval")

EDGES = {
    "int2": "0 1 -1 32767 -32768 181 182",
    "int4": "0 1 -1 2147483647 -2147483648 46341 65536",
    "int8": "0 1 -1 9223372036854775807 -9223372036854775808 3037000500 9007199254740993",
    "float4": "0 -0 NaN Infinity -Infinity 3.4e38 1e-45 16777217 0.1",
    "float8": "0 -0 NaN Infinity -Infinity 1e308 -1e308 5e-324 1e200 0.1",
    "numeric": "0 0.000 1.0 1.00 -0.5 2.5 NaN Infinity -Infinity 9223372036854775807"
    " -9223372036854775808 9223372036854775808 922337203685477580.7 0.000000000000000001"
    " 1.0000000000000000000000 1e30 281474976710656 281474976710655.0 999999999.999999999",
    "date": "infinity -infinity 4714-11-24BC 5874897-12-31 294276-12-31 294277-01-01"
    " 2000-01-01 1999-12-31 0001-01-01 0001-12-31BC 2024-02-29 2011-12-30 2018-11-04",
    "timestamp": "infinity -infinity 4714-11-25T00:00BC 294276-12-30T23:59:59.999999"
    " 2000-01-01T00:00 1999-12-31T23:59:59.999999 2024-03-10T02:30 2024-11-03T01:30"
    " 1883-11-18T11:59:59 2011-12-30T12:00 2018-11-04T00:30 1970-01-01T00:00 2500-07-01T00:10",
    "text": "'' a A a_ a%b ab ab' ' abab é ß ss 12345678 1234567 back\\slash",
    "bool": "t f",
    "uuid": "00000000-0000-0000-0000-000000000000 ffffffff-ffff-ffff-ffff-ffffffffffff",
    "interval": "0 24:00:00 P1D P30D P1M infinity",
}
EDGES |= {"timestamptz": EDGES["timestamp"], "bpchar": EDGES["text"]}

WORDS = ("red", "green", "blue", "Blue", "forest", "special requests", "é", "ab", "a", "")
PATTERNS = ("%", "", "a%", "%b", "%e%e%", "_", "a_%", "%special%requests%", "%\\%%", "ab", "%é%")
UNITS = ("second", "minute", "hour", "day", "week", "month", "quarter", "year", "decade", "century")
FIELDS = (*UNITS, "epoch", "dow", "isodow", "doy", "isoyear", "milliseconds", "julian")
INTERVALS = ("1 day", "-90 days", "1 month", "1 year 1 hour", "36 hours", "0.5 seconds")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")


def edge_value(rng: Random, kind: str) -> str:
    """Pick a value at which code for a type tends to go wrong."""
    return rng.choice(EDGES[kind].replace("' '", "\0").split()).replace("\0", " ").replace("''", "")


def plain_value(kind: str, number: int, scale: int) -> str:
    """Make an ordinary value, of which there are more the larger the numbers are."""
    if kind in INTEGERS:
        return str(number % 200 - 50 if kind == "int2" else number - 3)
    if kind in NUMBERS:
        return f"{(number - 3) / 10**scale:.{scale}f}"
    if kind == "date":
        return str(date(2023, 12, 1) + timedelta(days=number % 20000))
    if kind in TIMES:
        return str(datetime(2024, 3, 8) + timedelta(seconds=number * 1234.567))
    if kind in TEXTS:
        word = WORDS[number % len(WORDS)]
        return (
            word
            if number < len(WORDS)
            else f"{word} {number} {WORDS[number // 7 % 6]} {'x' * (number % 23)}"
        )
    if kind == "uuid":
        return f"{number * 0x9E3779B97F4A7C15:032x}"
    return f"{number} hours" if kind == "interval" else "tf"[number % 2]


def column_values(rng: Random, kind: str) -> Callable[[int], str | None]:
    """Choose how a column's values go, so that all encodings turn up.  The result takes a row's number."""
    spread = rng.choice([1, 3, 9, 300, 100000])
    rising = rng.random() < 0.2
    edges = rng.choice([0, 0, 0, 0.0005, 0.02, 1])
    nulls = rng.choice([0, 0, 0, 0.0005, 0.3, 0.99])
    scales = rng.choice([[0], [2], [2], [6], [0, 1, 3]])
    stride = rng.choice([1, 1, 977]) if spread <= 300 and kind in NUMBERS else 1

    def value(row: int) -> str | None:
        if rng.random() < nulls:
            return None
        if rng.random() < edges:
            return edge_value(rng, kind)
        number = (
            row * spread // 3000
            if rising
            else rng.randrange(spread) ** (1 if stride == 1 else 2) * stride
        )
        return plain_value(kind, number, rng.choice(scales))

    return value


class Expressions:
    """Makes expressions over some columns, which are given by their types."""

    def __init__(self, rng: Random, columns: dict[str, list[str]]) -> None:
        self.rng = rng
        self.columns = columns

    def constant(self, kind: str) -> str:
        """Make a literal, or something else that is the same for all rows."""
        rng = self.rng
        if rng.random() < 0.15:
            value = edge_value(rng, kind)
        else:
            value = plain_value(
                kind, rng.randrange(rng.choice([4, 10, 300, 5000])), rng.choice([0, 1, 2, 4])
            )
        literal = f"NULL::{kind}" if rng.random() < 0.03 else f"$${value}$$::{kind}"
        return rng.choice([literal] * 8 + [f"(SELECT {literal})", f"steady({literal})"])

    def expand(self, form: str, depth: int) -> str:
        """Put an expression for <type>, a constant for <!type>, and either for <?type>.

        That for <type+> may be as deep as the form.
        """

        def part(found: re.Match[str]) -> str:
            mark, kind, deep = found.groups()
            if mark == "!" or (mark == "?" and self.rng.random() < 0.5):
                return self.constant(kind)
            return self.make(kind, depth if deep else depth - 1)

        return re.sub(r"<([!?]?)(\w+)(\+?)>", part, form)

    def make(self, kind: str, depth: int) -> str:
        """Make an expression of a type."""
        rng = self.rng
        if depth <= 0 or rng.random() < (0.05 if kind == "bool" else 0.3):
            return rng.choice(self.columns[kind])
        if rng.random() < 0.15:
            forms = self.general(kind)
        elif kind == "bool":
            forms = self.conditions()
        elif kind in NUMBERS:
            forms = self.numbers(kind)
        elif kind in TIMES:
            forms = self.times(kind)
        elif kind == "text":
            forms = ["lower(<text>)", "left(<text>, 2)", "<text> || 'b'", "nullif(<text>, 'red')"]
        else:
            return rng.choice(self.columns[kind])
        return f"({self.expand(rng.choice(forms), depth)})::{kind}"

    def general(self, kind: str) -> list[str]:
        """List the forms that any type has."""
        tested = self.rng.choice(TYPES)
        return [
            f"CASE WHEN <bool+> THEN <{kind}> ELSE <?{kind}> END",
            f"CASE WHEN <bool+> THEN <?{kind}> WHEN <bool> THEN <{kind}> END",
            f"CASE <{tested}> WHEN <!{tested}> THEN <{kind}> ELSE <?{kind}> END",
            f"coalesce(<{kind}>, <?{kind}>)",
            f"opaque(<{kind}>)",
            f"(SELECT <{kind}>)",
        ]

    def numbers(self, kind: str) -> list[str]:
        """List forms that can be cast to a type of number."""
        rng = self.rng
        other = rng.choice(
            INTEGERS
            if kind in INTEGERS
            else FLOATS
            if kind in FLOATS
            else ("numeric", "numeric", "int4")
        )
        operator = rng.choice("++--**/" if kind in FLOATS else "++--**/%")
        divisor, time = rng.choice(self.columns[other]), rng.choice(TIMES)
        forms = [f"<{kind}> {operator} <?{other}>"] * 5 + [f"<?{other}> {operator} <{kind}>"] * 2
        forms += [f"-<{kind}>", f"abs(<{kind}>)", f"<{rng.choice(NUMBERS)}>"]
        forms += [f"CASE WHEN {divisor} <> 0 THEN <{kind}> / {divisor} END"]
        if kind == "numeric":
            forms += [f"round(<numeric>, {rng.choice([-1, 0, 1, 3, 17])})"]
            forms += [f"extract({rng.choice(FIELDS)} FROM <{time}>)"] * 3
        if kind == "float8":
            forms += [f"date_part('{rng.choice(FIELDS)}', <{time}>)"] * 3
        if kind == "int4":
            forms += ["<date> - <?date>", "length(<text>)", "hashtext(<text>)", "<bool>"]
        return forms

    def times(self, kind: str) -> list[str]:
        """List forms that can be cast to a date or a timestamp."""
        rng = self.rng
        sign = rng.choice("+-")
        forms = [f"date_trunc('{rng.choice(UNITS)}', <{kind}>)"] * 3
        forms += [f"<{kind}> {sign} interval '{rng.choice(INTERVALS)}'", f"<{rng.choice(TIMES)}>"]
        return [*forms, f"<date> {sign} <?int4>"]

    def conditions(self) -> list[str]:
        """List the forms of tests."""
        rng = self.rng
        kind = rng.choice(TYPES)
        other = rng.choice(next((f for f in (INTEGERS, FLOATS, TIMES) if kind in f), (kind,)))
        elements = ", ".join([f"<!{other}>"] * rng.choice([1, 2, 4, 9]))
        no, compare = rng.choice(["", "", "NOT "]), rng.choice(COMPARISONS)
        text = f"<{rng.choice(TEXTS)}>" + rng.choice(["", "", "", ' COLLATE "C"', " COLLATE blind"])
        return [
            *[f"<{kind}> {compare} <?{other}>"] * 3,
            f"<!{other}> {compare} <{kind}>",
            f"<{kind}> {no}BETWEEN <!{other}> AND <!{other}>",
            f"<{kind}> {no}IN ({elements})",
            f"<{kind}> {rng.choice(['= ANY', '<> ALL', '< ANY'])} (ARRAY[{elements}])",
            f"<{kind}> IS {no}NULL",
            f"{text} {no}LIKE '{rng.choice(PATTERNS)}'",
            f"{text} {compare} <!text>",
            f"<bool> IS {no}{rng.choice(['TRUE', 'FALSE', 'UNKNOWN'])}",
            *[f"{no}(<bool+> {rng.choice(['AND', 'OR', 'OR'])} <bool+>)"] * 2,
        ]

    def aggregate(self, ordered: bool, distinct: bool) -> tuple[str, str]:
        """Make a call, and give its argument's type.  Unless rows are "ordered" as on heap, no float is added."""
        rng = self.rng
        kind = rng.choice([*NUMBERS, "numeric", *TYPES])
        names = ["count"]
        if kind not in ("bool", "uuid"):
            names += ["min", "max"]
        if kind in NUMBERS and (ordered or kind not in FLOATS):
            names += ["sum", "sum", "avg", "stddev"]
        if kind == "bool":
            names += ["bool_and", "bool_or"]
        name = rng.choice(names)
        argument = self.make(kind, rng.choice([0, 0, 1, 2]))
        if distinct and rng.random() < 0.5 and name != "stddev":
            argument = f"DISTINCT {f'trim_scale({argument})' if kind == 'numeric' and name != 'count' else argument}"
        elif name == "count" and rng.random() < 0.3:
            argument = "*"
        clause = f" FILTER (WHERE {self.make('bool', 1)})" if rng.random() < 0.2 else ""
        return f"{name}({argument}){clause}", kind if name in ("min", "max") else "int8"
