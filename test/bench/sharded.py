"""Spreads the star schema over a Citus cluster."""

from __future__ import annotations

import re
import time

from bhjtest import Connection
from workload import HERE, Query

SCHEMA = "star"
QUERIES = HERE / f"{SCHEMA}_queries.sql"

# The other tables become reference tables.
DISTRIBUTION_COLUMNS = {"sales": "order_key", "orders": "order_key", "event": "id"}

TABLES = """SELECT relname FROM pg_class
            WHERE relnamespace = $1::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
            ORDER BY relname"""


def distribute(conn: Connection, queries: list[Query]) -> None:
    """Move the tables that these queries name from the coordinator to shards."""
    words = set(re.findall(r"\w+", " ".join(s for q in queries for s in (*q.setup, q.sql))))
    print("Distributing:", end="", flush=True)
    start = time.monotonic()
    for (name,) in conn.rows(TABLES, SCHEMA):
        if name and name in words:
            print(f" {name}", end="", flush=True)
            table = f"{SCHEMA}.{name}"
            if column := DISTRIBUTION_COLUMNS.get(name):
                conn.execute("SELECT create_distributed_table($1, $2)", table, column)
            else:
                conn.execute("SELECT create_reference_table($1)", table)
            conn.execute("SELECT truncate_local_data_after_distributing_table($1)", table)
            conn.execute(f"VACUUM (ANALYZE) {table}")
    print(f" ({time.monotonic() - start:.0f} s)")
    conn.execute("SELECT run_command_on_all_nodes('CHECKPOINT')")
