"""What the clients were told, and so what the database must hold."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from itertools import count


class Violation(Exception):
    """The server broke a promise."""


class Fate(Enum):
    """What can be true of a transaction, given the answers received so far."""

    OPEN = "open"
    PREPARED = "prepared"
    COMMITTED = "committed"
    ABORTED = "aborted"


@dataclass
class Transaction:
    """One transaction of a teller."""

    number: int
    # Changed before a command is sent, and narrowed when it is answered.
    fates: frozenset[Fate] = frozenset({Fate.OPEN})
    # The holder and amount of each ledger row, but for those rolled back to a savepoint.
    entries: list[tuple[int, int]] = field(default_factory=list)
    # The accounts that it has changed or locked, likewise.
    held: list[int] = field(default_factory=list)
    # How many vouchers it has issued, likewise.
    vouchers: int = 0
    # The transactions whose vouchers it may have locked.
    endorsed: set[int] = field(default_factory=set)
    # Whether it created a table.
    receipt: bool = False

    def may_be(self, *fates: Fate) -> None:
        """Replace the possible fates."""
        self.fates = frozenset(fates)

    def is_surely(self, fate: Fate) -> bool:
        """Is this the only possible fate?"""
        return self.fates == {fate}

    def __str__(self) -> str:
        """Name the transaction and its possible fates."""
        return f"transaction {self.number} ({' or '.join(sorted(f.value for f in self.fates))})"


class Journal:
    """The transactions since the books were last closed, and the balances then."""

    def __init__(self) -> None:
        self.opening: Counter[int] = Counter()
        # How many vouchers each earlier transaction has left.
        self.vouchers: dict[int, int] = {}
        self.transactions: dict[int, Transaction] = {}
        self.numbers = count(1)

    def begin(self) -> Transaction:
        """Record a new transaction."""
        transaction = Transaction(next(self.numbers))
        self.transactions[transaction.number] = transaction
        return transaction

    def surely(self, fate: Fate) -> list[Transaction]:
        """Return the transactions that are known to have this fate."""
        return [t for t in self.transactions.copy().values() if t.is_surely(fate)]

    def check_ledger(
        self, ledger: dict[int, list[tuple[int, int]]], required: list[Transaction]
    ) -> None:
        """Check a snapshot's ledger: whole transactions, none aborted, all those required."""
        for transaction in required:
            if transaction.number not in ledger:
                raise Violation(f"{transaction} is lost")
        for number, entries in ledger.items():
            transaction = self.transactions.get(number)
            if transaction is None or Fate.COMMITTED not in transaction.fates:
                raise Violation(f"{transaction or f'forgotten transaction {number}'} is visible")
            if sorted(entries) != sorted(transaction.entries):
                raise Violation(f"{transaction} wrote {transaction.entries}, but has {entries}")

    def resolve(self, committed: set[int], prepared: set[int]) -> None:
        """Learn what a crash made of each transaction."""
        if unknown := prepared - set(self.transactions):
            raise Violation(f"transactions {unknown} are prepared again")
        for number, transaction in self.transactions.items():
            fate = Fate.PREPARED if number in prepared else Fate.ABORTED
            if number in committed:
                if number in prepared:
                    raise Violation(f"{transaction} is both visible and prepared")
                fate = Fate.COMMITTED
            if fate not in {Fate.ABORTED if f is Fate.OPEN else f for f in transaction.fates}:
                raise Violation(f"{transaction} is {fate.value} after the crash")
            transaction.may_be(fate)

    def expire_vouchers(self, keep: int) -> list[int]:
        """Forget the oldest issuers whose vouchers are not locked, and return them."""
        locked = {number for t in self.surely(Fate.PREPARED) for number in t.endorsed}
        expired = [number for number in list(self.vouchers)[:-keep] if number not in locked]
        for number in expired:
            del self.vouchers[number]
        return expired

    def close(self) -> None:
        """Carry the committed transactions forward, and keep only the prepared ones."""
        for transaction in self.surely(Fate.COMMITTED):
            for holder, amount in transaction.entries:
                self.opening[holder] += amount
            if transaction.vouchers:
                self.vouchers[transaction.number] = transaction.vouchers
        self.transactions = {t.number: t for t in self.surely(Fate.PREPARED)}
