"""The threads that use the bank until its server is killed."""

import hashlib
import threading
import traceback
from collections import Counter
from contextlib import closing, suppress
from random import Random

import psycopg2
from psycopg2.errors import (
    DeadlockDetected,
    FeatureNotSupported,
    LockNotAvailable,
    ObjectInUse,
    SerializationFailure,
    UniqueViolation,
)
from psycopg2.extensions import TRANSACTION_STATUS_IDLE

from . import books
from .journal import Fate, Journal, Transaction, Violation
from .servers import Server, Session

CONFLICTS = (DeadlockDetected, LockNotAvailable, SerializationFailure)


class Client(threading.Thread):
    """Repeats step() on one connection.  Any error but a conflict is a failure."""

    def __init__(self, server: Server, journal: Journal, rng: Random) -> None:
        super().__init__(daemon=True)
        self.server = server
        self.journal = journal
        self.rng = Random(rng.random())
        self.tally: Counter[str] = Counter()
        self.failure = ""
        self.stopping = threading.Event()

    def step(self, sql: Session) -> None:
        """Do one piece of work, and leave no transaction open."""
        raise NotImplementedError

    def work(self) -> None:
        """Connect and take steps."""
        with closing(Session(self.server)) as sql:
            while not self.stopping.is_set():
                try:
                    self.step(sql)
                except CONFLICTS:
                    self.tally["conflicts"] += 1
                    if sql.connection.info.transaction_status != TRANSACTION_STATUS_IDLE:
                        sql("ROLLBACK")

    def run(self) -> None:
        """Work until the server is killed."""
        try:
            self.work()
        except Exception as error:
            lost = isinstance(error, psycopg2.Error) and error.pgcode is None
            if not (lost and self.server.doomed):
                self.failure = f"{type(self).__name__}: {traceback.format_exc(limit=-4)}"

    def chance(self, probability: float) -> bool:
        """Toss a coin."""
        return self.rng.random() < probability


class Teller(Client):
    """Moves money, and writes down what the server acknowledges."""

    # A transaction that was prepared before the last crash.
    inherited: Transaction | None = None
    txn: Transaction

    def step(self, sql: Session) -> None:
        """Run one transaction."""
        if self.inherited:
            self.txn, self.inherited = self.inherited, None
            self.finish_prepared(sql)
            return

        self.txn = txn = self.journal.begin()
        level = self.rng.choice(["READ COMMITTED"] * 4 + ["REPEATABLE READ", "SERIALIZABLE"])
        sql(f"BEGIN ISOLATION LEVEL {level}; SET LOCAL lock_timeout = '1s'")
        if self.chance(0.3):
            sql("SET LOCAL rollback_overflow_size = 0")
        if self.chance(0.1):
            sql("SET LOCAL debug_eager_packing = on")
        try:
            self.transfer(sql)
            self.operate(sql, depth=0)
            if self.chance(0.02):
                sql(f"CREATE TABLE receipt_{txn.number} AS SELECT {txn.number}")
                txn.receipt = True
            if self.chance(0.15):
                txn.may_be(Fate.ABORTED)
                sql("ROLLBACK")
            elif self.chance(0.15):
                txn.may_be(Fate.ABORTED, Fate.PREPARED)
                sql(f"PREPARE TRANSACTION '{txn.number}'")
                txn.may_be(Fate.PREPARED)
            else:
                txn.may_be(Fate.ABORTED, Fate.COMMITTED)
                sql("COMMIT")
                txn.may_be(Fate.COMMITTED)
        except CONFLICTS:
            txn.may_be(Fate.ABORTED)
            raise
        if txn.is_surely(Fate.PREPARED):
            self.finish_prepared(sql)

    def finish_prepared(self, sql: Session) -> None:
        """Commit or roll back, after giving a crash its chance."""
        if self.stopping.wait(self.rng.uniform(0, 0.1)):
            return
        commit = self.chance(0.7)
        fate = Fate.COMMITTED if commit else Fate.ABORTED
        self.txn.may_be(Fate.PREPARED, fate)
        sql(f"{'COMMIT' if commit else 'ROLLBACK'} PREPARED '{self.txn.number}'")
        self.txn.may_be(fate)

    def operate(self, sql: Session, depth: int) -> None:
        """Do a few random things."""
        choices = [self.transfer, self.lock, self.annotate, self.fill_pocket, self.empty_pocket]
        choices.append(self.pass_token)
        for _ in range(self.rng.randint(0, 2) + (depth > 0)):
            if depth < 2 and self.chance(0.3):
                self.savepoint(sql, depth + 1)
            elif self.chance(0.02):
                self.redraft(sql)
            elif self.chance(0.08):
                self.rng.choice([self.issue, self.endorse])(sql)
            else:
                self.rng.choice(choices)(sql)

    def savepoint(self, sql: Session, depth: int) -> None:
        """Operate in a subtransaction, and keep it or not."""
        entries, held = len(self.txn.entries), len(self.txn.held)
        vouchers = self.txn.vouchers
        sql(f"SAVEPOINT s{depth}")
        with suppress(DeadlockDetected, LockNotAvailable):
            self.operate(sql, depth)
            if self.chance(0.5):
                sql(f"RELEASE s{depth}")
                return
        sql(f"ROLLBACK TO s{depth}; RELEASE s{depth}")
        del self.txn.entries[entries:], self.txn.held[held:]
        self.txn.vouchers = vouchers

    def account(self) -> int:
        """Choose an account that the caller is about to change or lock."""
        self.txn.held.append(self.rng.randint(1, books.ACCOUNTS))
        return self.txn.held[-1]

    def post(self, sql: Session, holder: int, amount: int, change: str = "") -> None:
        """Write a ledger row, and with it the balance if the holder is an account."""
        if holder > 0:
            update = f"UPDATE account SET balance = balance + {amount} {change}"
            if not sql(f"{update} WHERE id = {holder} RETURNING id"):
                raise Violation(f"account {holder} is missing")
        row = (self.txn.number, holder, amount, holder if holder > 0 else None)
        sql("INSERT INTO ledger VALUES %s", row)
        self.txn.entries.append((holder, amount))

    def transfer(self, sql: Session) -> None:
        """Move money between accounts, one of which may change its branch."""
        amount = self.rng.randint(-1000, 1000)
        low, high = sorted([self.account(), self.account()])
        self.post(sql, low, amount)
        self.post(sql, high, -amount, ", branch = (branch + 1) % 7" if self.chance(0.3) else "")

    def lock(self, sql: Session) -> None:
        """Lock an account."""
        mode = self.rng.choice(["KEY SHARE", "KEY SHARE", "SHARE", "NO KEY UPDATE", "UPDATE"])
        account = self.account()
        if not sql(f"SELECT id FROM account WHERE id = {account} FOR {mode}"):
            raise Violation(f"account {account} is missing")

    def annotate(self, sql: Session) -> None:
        """Make an account's row shrink, grow, or go to the TOAST table."""
        memo = self.rng.randbytes(self.rng.choice([0, 0, 5, 20, 150, 3000])).hex()
        seal = hashlib.md5(memo.encode(), usedforsecurity=False).hexdigest()
        sql("UPDATE account SET memo = %s, seal = %s WHERE id = %s", memo, seal, self.account())

    def pass_token(self, sql: Session) -> None:
        """Take a token from its account, and give it to one, unless someone was quicker."""
        token = self.rng.randrange(books.TOKENS)
        sql("SAVEPOINT token")
        taken = sql(f"UPDATE account SET token = NULL WHERE token = {token} RETURNING id")
        self.txn.held += [account for (account,) in taken]
        # As on heap, a row that lost the token while we waited would stay locked.
        sql("RELEASE token; SAVEPOINT token" if taken else "ROLLBACK TO token")
        try:
            sql(f"UPDATE account SET token = {token} WHERE id = {self.account()}; RELEASE token")
        except UniqueViolation:
            sql("ROLLBACK TO token; RELEASE token")
            self.txn.held.pop()

    def fill_pocket(self, sql: Session) -> None:
        """Move money to a pocket that may not exist."""
        pocket, amount = -self.rng.randint(1, books.POCKETS), self.rng.randint(1, 100)
        self.post(sql, self.account(), -amount)
        sql(
            f"INSERT INTO pocket VALUES ({pocket}, {amount})"
            " ON CONFLICT (id) DO UPDATE SET balance = pocket.balance + excluded.balance"
        )
        self.post(sql, pocket, amount)

    def empty_pocket(self, sql: Session) -> None:
        """Delete a pocket, and keep its money."""
        pocket = -self.rng.randint(1, books.POCKETS)
        for (amount,) in sql(f"DELETE FROM pocket WHERE id = {pocket} RETURNING balance"):
            self.post(sql, pocket, -amount)
            self.post(sql, self.account(), amount)

    def issue(self, sql: Session) -> None:
        """Load vouchers: too few for one of zedstore's groups unless it is eager, or enough."""
        txn, size = self.txn, books.VOUCHER_SIZE
        new = range(txn.vouchers, txn.vouchers + self.rng.choice([2, 20, 60, 150]))
        if self.chance(0.5):
            bodies = {n: f"{txn.number}.{n}".ljust(size, "-") for n in new}
            sql.copy("voucher", (f"{txn.number}\t{n}\t0\t{bodies[n]}\n" for n in new))
        else:
            sql(
                f"INSERT INTO voucher SELECT {txn.number}, n, 0, rpad('{txn.number}.' || n,"
                f" {size}, '-') FROM generate_series({new[0]}, {new[-1]}) n"
            )
        txn.vouchers = new.stop

    def endorse(self, sql: Session) -> None:
        """Move worth between two vouchers of an earlier transaction, or of this one."""
        issued = (
            {self.txn.number: self.txn.vouchers} if self.txn.vouchers else self.journal.vouchers
        )
        if not issued:
            return
        number = self.rng.choice(list(issued))
        self.txn.endorsed.add(number)
        for n, amount in zip(self.rng.sample(range(issued[number]), 2), (1, -1), strict=True):
            update = f"UPDATE voucher SET worth = worth + {amount}"
            if not sql(f"{update} WHERE txn = {number} AND n = {n} RETURNING n"):
                raise Violation(f"voucher {number}.{n} is missing")

    def redraft(self, sql: Session) -> None:
        """Write enough undo to fill segments, and to leave a rollback to a worker."""
        sql("UPDATE draft SET body = repeat(%s, 1500)", self.rng.choice("abcdefgh"))


class Janitor(Client):
    """Runs DDL and maintenance."""

    CHORES = (
        "CHECKPOINT",
        "CHECKPOINT",
        "VACUUM account, pocket, ledger",
        "VACUUM (FREEZE, INDEX_CLEANUP on) account, pocket, ledger, draft",
        "VACUUM voucher",
        "VACUUM (TRUNCATE off) voucher, draft",
        "SET LOCAL debug_eager_packing = on; SELECT FROM account, voucher, draft LIMIT 1",
        "ANALYZE account",
        "VACUUM FULL account",
        "VACUUM FULL ledger",
        "CLUSTER pocket USING pocket_pkey",
        "BEGIN; LOCK account; REINDEX TABLE account; COMMIT",
        "CREATE INDEX IF NOT EXISTS account_rich ON account ((-balance))",
        "CREATE INDEX CONCURRENTLY IF NOT EXISTS account_rich ON account ((-balance))",
        "REINDEX INDEX account_sealed",
        "DROP INDEX IF EXISTS account_rich",
        "DROP INDEX IF EXISTS account_rich",
        "BEGIN; ALTER TABLE account ADD extra float8 DEFAULT random(); ROLLBACK",
        "BEGIN; TRUNCATE ledger; ROLLBACK",
    )

    def step(self, sql: Session) -> None:
        """Do one chore."""
        if not self.stopping.wait(self.rng.uniform(0, 0.3)):
            sql("SET lock_timeout = '300ms'")
            sql(self.rng.choice(self.CHORES))
            self.tally["chores"] += 1


class Rewriter(Client):
    """Shrinks tables while they are in use, and moves the pockets from engine to engine."""

    def step(self, sql: Session) -> None:
        """Rewrite one table."""
        if self.stopping.wait(self.rng.uniform(0, 0.2)):
            return
        [(usual,)] = sql("SHOW storage_engine")
        table = self.rng.choice(["account", "account", "voucher", "pocket", "pocket"])
        others = ["heap", "zheap", "zedstore"] if table == "pocket" else []
        engine = self.rng.choice([usual, usual, *others])
        self.tally["rewrites begun"] += 1
        with suppress(ObjectInUse):
            sql(f"VACUUM (FULL, CONCURRENTLY, ENGINE {engine}) {table}")
            self.tally["rewrites"] += 1


class Auditor(Client):
    """Checks a snapshot, and checks it again as it grows old."""

    def step(self, sql: Session) -> None:
        """Audit one snapshot."""
        required = self.journal.surely(Fate.COMMITTED)
        [(time,)] = sql("SELECT now()::text")
        # Going back to the savepoint lets DDL pass between the audits.
        sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SAVEPOINT unlocked")
        self.audit(sql, required, books.SCANS[1:], "ROLLBACK TO unlocked", "audits")
        # A rewrite ends a table's past, and heap has none.
        with suppress(psycopg2.errors.lookup("72000"), FeatureNotSupported):
            books.audit_past(sql, self.journal, required, time)
            self.tally["audits of the past"] += 1

    def audit(
        self,
        sql: Session,
        required: list[Transaction],
        scans: list[books.Scan],
        between: str,
        name: str,
    ) -> None:
        """Audit the open transaction a few times, and end it."""
        first = None
        for _ in range(self.rng.randint(1, 4)):
            statement = books.audit(sql, self.journal, required, self.rng.sample(scans, 3))
            first = first or statement
            books.same("an old snapshot", statement.accounts, first.accounts)
            books.same("an old snapshot's ledger", list(statement.ledger), list(first.ledger))
            self.tally[name] += 1
            sql(between)
            self.stopping.wait(self.rng.uniform(0, 0.3))
        sql("COMMIT")


class StandbyAuditor(Auditor):
    """The same on a standby, where a conflict with recovery may end the session."""

    def step(self, sql: Session) -> None:
        """Audit one snapshot."""
        # The locks of a primary that has been killed stay until it is back.
        sql("SET lock_timeout = '1s'")
        # As with heap, a rewrite keeps only the rows that the primary's snapshots need.
        sql("BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK holder, ledger IN ACCESS SHARE MODE")
        scans = [scan for scan in books.SCANS[1:] if not scan.primary_only]
        self.audit(sql, [], scans, "SELECT", "standby audits")

    def work(self) -> None:
        """Connect again whenever the session is lost.  The log shows if that was a crash."""
        while not self.stopping.wait(0.05):
            try:
                super().work()
            except psycopg2.Error as error:
                if error.pgcode is not None and not isinstance(error, CONFLICTS):
                    raise
