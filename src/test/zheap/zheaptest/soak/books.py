"""The bank's tables, and the checks that any snapshot of them must pass.

Money is held by accounts, which are permanent and have positive ids, and by
pockets, which come and go and have negative ones.  Every holder's balance is
its opening balance plus its rows in the ledger, and all balances add up to zero.

Vouchers are loaded in bulk, seldom changed, and outlast several crashes, so that
zedstore can pack them under load.  The worth of a transaction's adds up to zero.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from .journal import Fate, Journal, Transaction, Violation
from .servers import Session

ACCOUNTS = 240
POCKETS = 40
TOKENS = 12
ISSUERS_KEPT = 20
VOUCHER_SIZE = 1000

SCHEMA = f"""
CREATE EXTENSION amcheck;
CREATE TABLE account (
    id int PRIMARY KEY,
    balance bigint NOT NULL DEFAULT 0,
    branch int NOT NULL DEFAULT 0,
    token int UNIQUE,
    memo text NOT NULL DEFAULT '',
    seal text NOT NULL DEFAULT md5(''));
ALTER TABLE account ALTER memo SET STORAGE external;
CREATE INDEX account_branch ON account (branch, id);
CREATE INDEX account_sealed ON account ((id % 5)) INCLUDE (id, branch, balance, seal);
CREATE INDEX account_owing ON account (abs(balance)) WHERE balance < 0;
CREATE INDEX account_brin ON account USING brin (balance) WITH (pages_per_range = 1);
INSERT INTO account SELECT generate_series(1, {ACCOUNTS});
CREATE TABLE pocket (id int PRIMARY KEY, balance bigint NOT NULL);
CREATE TABLE ledger (txn bigint, holder int, amount bigint, account int REFERENCES account);
CREATE INDEX ON ledger (txn);
CREATE TABLE opening (holder int PRIMARY KEY, amount bigint);
CREATE TABLE draft (id int, body text);
INSERT INTO draft SELECT g, repeat('a', 1500) FROM generate_series(1, 200) g;
CREATE TABLE voucher (txn bigint, n int, worth int, body text, PRIMARY KEY (txn, n));
CREATE VIEW holder AS SELECT id, balance FROM account UNION ALL TABLE pocket;
"""

CLOSE = """
WITH closed AS (DELETE FROM ledger RETURNING holder, amount)
INSERT INTO opening SELECT holder, sum(amount) FROM closed GROUP BY holder
    ON CONFLICT (holder) DO UPDATE SET amount = opening.amount + excluded.amount
"""

VERIFY = """
SELECT count(bt_index_check(indexrelid, heapallindexed => true, checkunique => true))
  FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
 WHERE indrelid::regclass::text IN ('account', 'pocket', 'ledger', 'opening', 'voucher')
   AND amname = 'btree' AND indisvalid AND NOT indcheckxmin
"""

DAMAGE = """
SELECT relname, v::text FROM pg_class c JOIN pg_am a ON a.oid = relam, verify_zheap(c.oid) v
 WHERE amname IN ('zheap', 'zedstore') AND relkind = 'r' AND relname !~ '^receipt_'
"""

VOUCHERS = f"""
SELECT txn, count(*), sum(n), sum(worth),
       bool_and(body = rpad(txn || '.' || n, {VOUCHER_SIZE}, '-'))
  FROM voucher WHERE txn > 0 GROUP BY txn
"""

COLUMNS = "id, branch, balance, seal, md5(memo), token"
METHODS = ("seqscan", "indexscan", "indexonlyscan", "bitmapscan", "tidscan")


@dataclass(frozen=True)
class Scan:
    """A way to read all accounts."""

    node: str
    methods: str
    source: str
    columns: str = COLUMNS
    parallel: bool = False
    # As with heap, what these indexes were built from may be too new for a standby's snapshot.
    primary_only: bool = False

    def query(self, prefix: str = "") -> str:
        """Return the query, after the settings that force its plan."""
        settings = [f"enable_{m} = {m in self.methods.split()}" for m in METHODS]
        settings.append(f"max_parallel_workers_per_gather = {int(self.parallel)}")
        select = f"{prefix} SELECT {self.columns} FROM account {self.source}"
        return "".join(f"SET LOCAL {setting}; " for setting in settings) + select


SCANS = [
    Scan("Seq Scan", "seqscan", ""),
    Scan("Index Scan using account_pkey", "indexscan", "WHERE id > 0"),
    Scan("Index Scan Backward", "indexscan", "ORDER BY branch DESC, id DESC"),
    Scan("Index Only Scan", "indexscan indexonlyscan", "WHERE branch >= 0", "id, branch"),
    Scan("Index Scan using account_token_key", "indexscan", "ORDER BY token"),
    Scan(
        "Index Only Scan using account_sealed",
        "indexscan indexonlyscan",
        "ORDER BY id % 5",
        "id, branch, balance, seal",
    ),
    Scan("Bitmap Index Scan on account_branch", "bitmapscan", "WHERE branch >= 0"),
    Scan("on account_brin", "bitmapscan", "WHERE balance < 0 OR balance >= 0", primary_only=True),
    Scan("Tid Range Scan", "tidscan", "WHERE ctid >= '(0,0)'"),
    Scan("Sample Scan", "seqscan", "TABLESAMPLE system (100)"),
    Scan("Parallel Seq Scan", "seqscan", "", parallel=True),
    # The index for this one comes and goes.
    Scan("Scan", "indexscan", "ORDER BY -balance", primary_only=True),
]


def create(sql: Session) -> None:
    """Create the tables, and make sure that each scan is what it claims to be."""
    sql(SCHEMA)
    for scan in SCANS:
        plan = "\n".join(line for (line,) in sql(scan.query("EXPLAIN")))
        if scan.node not in plan:
            raise Violation(f"the plan has no {scan.node}:\n{plan}")


def same(what: str, found: list, expected: list) -> None:
    """Compare two lists of rows, in any order."""
    extra, missing = Counter(found) - Counter(expected), Counter(expected) - Counter(found)
    if extra or missing:
        raise Violation(f"{what}: extra {list(extra)[:5]}, missing {list(missing)[:5]}")


def nonzero(balances: dict[int, int]) -> list[tuple[int, int]]:
    """Return the holders that have or owe anything."""
    return [item for item in balances.items() if item[1]]


@dataclass
class Statement:
    """What a snapshot showed."""

    accounts: list[tuple]
    ledger: dict[int, list[tuple[int, int]]]


def audit(
    sql: Session, journal: Journal, required: list[Transaction], scans: list[Scan]
) -> Statement:
    """Check the snapshot of the session's transaction."""
    accounts = sorted(sql(SCANS[0].query()))
    same("accounts", [row[0] for row in accounts], list(range(1, ACCOUNTS + 1)))
    if broken := [row[0] for row in accounts if row[3] != row[4]]:
        raise Violation(f"the memos of accounts {broken} do not match their seals")

    tokens = [row[5] for row in accounts if row[5] is not None]
    same("tokens", tokens, list(set(tokens)))

    rows = sql("SELECT txn, holder, amount FROM ledger")
    ledger = defaultdict(list)
    balances = journal.opening.copy()
    for number, holder, amount in sorted(rows):
        ledger[number].append((holder, amount))
        balances[holder] += amount
    journal.check_ledger(ledger, required)

    holders = sql("TABLE holder")
    if total := sum(balance for _, balance in holders):
        raise Violation(f"the balances add up to {total}")
    same("balances", [row for row in holders if row[1]], nonzero(balances))
    same("opening", sql("SELECT * FROM opening WHERE amount <> 0"), nonzero(journal.opening))
    same("drafts", sql("SELECT count(*), min(body) = max(body) FROM draft"), [(200, True)])
    issued = journal.vouchers | {number: journal.transactions[number].vouchers for number in ledger}
    vouchers = [(txn, n, n * (n - 1) // 2, 0, True) for txn, n in issued.items() if n]
    same("vouchers", sql(VOUCHERS), vouchers)

    for scan in scans:
        width = scan.columns.count(",") + 1
        same(scan.node, sql(scan.query()), [row[:width] for row in accounts])
    sql("SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = on")
    same("ledger by index", sql("SELECT txn, holder, amount FROM ledger ORDER BY txn"), rows)
    same("holders by index", sql("TABLE holder ORDER BY id"), holders)
    same("vouchers by index", sql(VOUCHERS), vouchers)
    owing = sql("SELECT id, balance FROM account WHERE balance < 0 ORDER BY abs(balance)")
    same("debtors by index", owing, [(row[0], row[2]) for row in accounts if row[2] < 0])
    return Statement(accounts, ledger)


def audit_past(sql: Session, journal: Journal, required: list[Transaction], time: str) -> None:
    """Check the books as of a time, at which others may have been committing."""
    rows = sql(
        f"SELECT txn, holder, amount FROM ledger FOR SYSTEM_TIME AS OF '{time}' UNION ALL"
        f" SELECT NULL, id, balance FROM holder FOR SYSTEM_TIME AS OF '{time}' WHERE balance <> 0"
    )
    ledger = defaultdict(list)
    balances = journal.opening.copy()
    for number, holder, amount in rows:
        if number is not None:
            ledger[number].append((holder, amount))
            balances[holder] += amount
    journal.check_ledger(ledger, required)
    same("past balances", [row[1:] for row in rows if row[0] is None], nonzero(balances))


def full_audit(sql: Session, journal: Journal) -> Statement:
    """Check a new snapshot of a server that has no other clients."""
    sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    statement = audit(sql, journal, journal.surely(Fate.COMMITTED), SCANS[1:])
    sql("COMMIT")
    return statement


def packed_tables(sql: Session) -> list[str]:
    """Return which of two tables have packed rows."""
    packed = "(pg_zedstore_rows(name::regclass)).packed_rows > 0"
    return [
        name
        for (name,) in sql(
            f"SELECT * FROM unnest('{{account,voucher}}'::text[]) name WHERE {packed}"
        )
    ]


def check_prepared_locks(sql: Session, journal: Journal) -> None:
    """Check that exactly the accounts of prepared transactions are locked."""
    held = {account for t in journal.surely(Fate.PREPARED) for account in t.held}
    free = sql("SELECT id FROM account FOR UPDATE SKIP LOCKED")
    same("unlocked accounts", [a for (a,) in free], list(set(range(1, ACCOUNTS + 1)) - held))


def close(sql: Session, journal: Journal) -> Statement:
    """After a crash, check what is left and move the ledger to the opening balances."""
    statement = full_audit(sql, journal)
    sql(VERIFY)
    prepared = {int(gid) for (gid,) in sql("SELECT gid FROM pg_prepared_xacts")}
    journal.resolve(set(statement.ledger), prepared)
    check_prepared_locks(sql, journal)
    same("damage", sql(DAMAGE), [])

    receipts = [t.number for t in journal.surely(Fate.COMMITTED) if t.receipt]
    tables = sql("SELECT substr(relname, 9)::int FROM pg_class WHERE relname ~ '^receipt_'")
    same("receipts", [number for (number,) in tables], receipts)
    for number in receipts:
        same(f"receipt {number}", sql(f"TABLE receipt_{number}"), [(number,)])

    drops = "".join(f"DROP TABLE receipt_{number}; " for number in receipts)
    expired = journal.expire_vouchers(ISSUERS_KEPT)
    sql("DELETE FROM voucher WHERE txn = ANY (%s::bigint[])", expired)
    # The message makes the commit wait for the standby even if the ledger is empty.
    sql(
        f"SET synchronous_commit = remote_apply; {drops} {CLOSE};"
        " SELECT pg_logical_emit_message(true, 'closed', '')"
    )
    journal.close()
    return statement
