#!/usr/bin/python3
"""Move money between accounts while the server is killed, and check the books."""

import argparse
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

import psycopg2

from zheaptest.cluster import SetupError, find_bindir, make_workdir
from zheaptest.soak import books
from zheaptest.soak.clients import Auditor, Client, Janitor, Rewriter, StandbyAuditor, Teller
from zheaptest.soak.journal import Fate, Journal, Violation
from zheaptest.soak.servers import PATIENCE, Server, Session, wait_until
from zheaptest.tap import Report

TELLERS = 16

# A run on zedstore that lacks one of these in its tally has not tested it.
EVIDENCE = (
    "starts with account packed",
    "starts with voucher packed",
    "crashes with voucher packed",
)

SETTINGS = {
    "max_connections": "40",
    "max_prepared_transactions": "40",
    # Few enough that pages of open transactions reach the disk.
    "shared_buffers": "4MB",
    "max_wal_size": "64MB",
    "min_wal_size": "32MB",
    "deadlock_timeout": "20ms",
    "statement_timeout": f"{PATIENCE}s",
    "restart_after_crash": "off",
    "autovacuum_naptime": "1s",
    "index_cleaner_delay": "20ms",
    "wal_retrieve_retry_interval": "20ms",
    "max_standby_streaming_delay": "300ms",
    "jit": "off",
    "parallel_setup_cost": "0",
    "parallel_tuple_cost": "0",
    "min_parallel_table_scan_size": "0",
    "max_parallel_maintenance_workers": "0",
    "max_parallel_workers_per_gather": "0",
    # SIGKILL would leave other kinds of shared memory behind, outside the data directory.
    "dynamic_shared_memory_type": "mmap",
}


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bindir", type=Path, help="the installation's programs (default: PATH)")
    add("--outdir", type=Path, required=True, help="for the two servers")
    add("--seed", type=int, default=1, help="of the clients' choices and the kills")
    limit = parser.add_mutually_exclusive_group().add_argument
    limit("--seconds", type=float, default=60, help="how long to run; 0 is until a failure")
    limit("--kills", type=int, help="stop after so many kills of the primary")
    add("--engine", default="zheap", help="the tables' engine")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a server setting")
    return parser.parse_args()


class Soak:
    """A primary, its synchronous standby, and what they must hold."""

    def __init__(self, primary: Server, standby: Server, seed: int, packs: bool) -> None:
        self.primary = primary
        self.standby = standby
        self.packs = packs
        self.rng = Random(seed)
        self.journal = Journal()
        self.tally: Counter[str] = Counter()

    def set_up(self, settings: dict[str, str]) -> None:
        """Create the servers and the bank."""
        self.primary.initdb()
        self.primary.configure({**settings, "synchronous_standby_names": "*"})
        self.primary.start()
        self.standby.follow(self.primary)
        self.start_standby()
        with closing(Session(self.primary)) as sql:
            sql("SET synchronous_commit = remote_apply")
            books.create(sql)

    def start_standby(self) -> None:
        """Start the standby, with or without feedback."""
        self.standby.configure({"hot_standby_feedback": self.rng.choice(["on", "off"])})
        self.standby.start()

    def pack(self) -> None:
        """Mostly let the clients start on packed rows.  They leave no account alone for long."""
        with closing(Session(self.primary)) as sql:
            if self.rng.random() < 0.7:
                sql("VACUUM (TRUNCATE off) account, pocket, opening, draft")
            self.tally.update(f"starts with {name} packed" for name in books.packed_tables(sql))

    def unproven(self) -> list[str]:
        """Return what the run has yet to show."""
        wanted = ("rewrites", *(EVIDENCE if self.packs else ()))
        return [key for key in wanted if not self.tally[key]]

    def hire(self, rewrites: bool) -> list[Client]:
        """Start the clients."""
        tellers = [Teller(self.primary, self.journal, self.rng) for _ in range(TELLERS)]
        for teller, prepared in zip(tellers, self.journal.surely(Fate.PREPARED), strict=False):
            teller.inherited = prepared
        others = (Janitor, Auditor, Rewriter if rewrites else Auditor)
        clients = [
            *tellers,
            *(kind(self.primary, self.journal, self.rng) for kind in others),
            StandbyAuditor(self.standby, self.journal, self.rng),
        ]
        for client in clients:
            client.start()
        return clients

    def run_and_kill(self) -> None:
        """Let the clients work, and kill the primary under them."""
        rng = self.rng
        # Undo is discarded only by a server that has been up for a few seconds.
        seconds = rng.uniform(4, 6) if rng.random() < 0.1 else rng.uniform(0.2, 1.2)
        # A rewrite keeps the janitor from its table, and must outlast the auditors.
        rewrites = rng.random() < 0.3
        seconds += rng.uniform(1, 4) if rewrites else 0
        kill_standby = rng.random() < 0.15
        if self.packs:
            self.pack()
        clients = self.hire(rewrites)
        time.sleep(seconds)
        if kill_standby:
            self.standby.kill()
            self.standby.check_log()
            self.start_standby()
            self.tally["standby kills"] += 1
            time.sleep(0.3)
        self.primary.kill()
        self.tally["kills"] += 1

        for client in clients:
            client.stopping.set()
        wait_until(lambda: not any(c.is_alive() for c in clients), "the clients to end")
        self.primary.check_log()
        self.standby.check_log()
        for client in clients:
            if client.failure:
                raise Violation(client.failure)
            self.tally += client.tally

    def recover(self) -> None:
        """Restart the primary, or promote the standby and give it a new one."""
        if self.rng.random() < 0.15:
            self.primary, self.standby = self.standby, self.primary
            self.primary.sql("SELECT pg_promote(false)")
            wait_until(lambda: self.primary.holds("NOT pg_is_in_recovery()"), "promotion")
            self.standby.follow(self.primary)
            self.start_standby()
            self.tally["promotions"] += 1
            return
        if self.rng.random() < 0.2:
            self.primary.launch()
            time.sleep(self.rng.uniform(0.02, 0.2))
            self.primary.kill()
            self.primary.check_log()
            self.tally["kills during startup"] += 1
        self.primary.start()

    def check(self) -> None:
        """Check both servers against the journal."""
        transactions = list(self.journal.transactions.values())
        with closing(Session(self.primary)) as sql:
            if self.packs:
                self.tally.update(
                    f"crashes with {name} packed" for name in books.packed_tables(sql)
                )
            statement = books.close(sql, self.journal)
        self.tally.update(fate.value for t in transactions for fate in t.fates)

        # Replay is past all that could conflict with a new snapshot, but for the horizon.
        while True:
            try:
                with closing(Session(self.standby)) as sql:
                    sql("SET lock_timeout = '2s'")
                    copy = books.full_audit(sql, self.journal)
                break
            except psycopg2.errors.SerializationFailure:
                self.tally["conflicts"] += 1
            except psycopg2.errors.LockNotAvailable:
                # A standby keeps a crashed transaction's table locks until all
                # older transactions have ended, on either engine.
                if not self.primary.holds("EXISTS (TABLE pg_prepared_xacts)"):
                    raise
                self.tally["standby audits locked out"] += 1
                return
        books.same("the standby", copy.accounts, statement.accounts)

    def summary(self) -> str:
        """Say what has been done."""
        return ", ".join(f"{count} {name}" for name, count in sorted(self.tally.items()))


def run(soak: Soak, args: argparse.Namespace, report: Report) -> None:
    """Kill and check until the limit is reached."""
    extra = dict(setting.split("=", 1) for setting in args.set)
    soak.set_up({**SETTINGS, "storage_engine": args.engine, **extra})
    deadline = time.monotonic() + (args.seconds or float("inf"))
    while (
        soak.tally["kills"] < args.kills
        if args.kills
        else time.monotonic() < deadline + (PATIENCE if soak.unproven() else 0)
    ):
        soak.run_and_kill()
        soak.recover()
        soak.check()
        if soak.tally["kills"] % 20 == 0:
            report.note(soak.summary())
    soak.primary.check_log()
    soak.standby.check_log()
    if not soak.tally[Fate.COMMITTED.value]:
        raise Violation("no transaction committed")
    if not args.kills and (missing := soak.unproven()):
        raise Violation(f"there were no {missing[0]}")


def main() -> int:
    """Run the test, and return the exit status."""
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    bindir = find_bindir(args.bindir)
    report = Report()
    with (
        tempfile.TemporaryDirectory(prefix="zheap-") as one,
        tempfile.TemporaryDirectory(prefix="zheap-") as two,
    ):
        servers = [
            Server(bindir, make_workdir(args.outdir / name), make_workdir(Path(sockets)))
            for name, sockets in (("one", one), ("two", two))
        ]
        soak = Soak(*servers, args.seed, packs=args.engine == "zedstore")
        failure = ""
        try:
            run(soak, args, report)
        except (Violation, psycopg2.Error) as error:
            failure = f"{error}\nthe primary is {soak.primary.workdir}"
        finally:
            for server in servers:
                server.kill()
    report.result(not failure, f"the books are right with seed {args.seed}", failure)
    report.note(soak.summary())
    return report.finish()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SetupError, OSError, ValueError) as failure:
        sys.exit(f"Bail out! {failure}")
