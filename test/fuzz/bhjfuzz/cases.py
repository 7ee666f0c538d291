"""A case: a random query, the way it is sent, and the settings that bhj runs it under."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

from .queries import Queries, Relation
from .schema import Schema
from .template import optional

MAX_FETCHED_ROWS = 120
HINTS = ("BROADCAST",) * 4 + ("mapjoin", "NO_BROADCAST", "MERGE", "SHUFFLE_HASH")
PARALLEL = {
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
    "min_parallel_index_scan_size": 0,
}

# The chance of each setting, and its values.
SETTINGS: dict[str, tuple[float, tuple[object, ...]]] = {
    "bhj.force": (0.93, ("on",)),
    "bhj.compress": (0.3, ("off",)),
    "bhj.checksum": (0.2, ("off",)),
    "bhj.block_size": (0.3, ("8kB", "64kB")),
    "enable_partitionwise_join": (0.3, ("on",)),
    "enable_partitionwise_aggregate": (0.15, ("on",)),
    "enable_partition_pruning": (0.03, ("off",)),
    "enable_hashagg": (0.04, ("off",)),
    "enable_sort": (0.04, ("off",)),
    "enable_material": (0.3, ("off",)),
    "enable_memoize": (0.1, ("off",)),
    "seq_page_cost": (0.04, (100,)),  # Before 18, a disabled scan's cost hides all join orders.
    "enable_nestloop": (0.3, ("off",)),
    "join_collapse_limit": (0.1, (1,)),
    "geqo_threshold": (0.01, (2,)),
}


@dataclass(frozen=True)
class Case:
    """Templates of statements, which run in this order in one transaction."""

    settings: str  # For bhj alone.
    prelude: str
    query: str  # What EXPLAIN takes.
    fetches: tuple[str, ...] = ()  # If the query declares a cursor.
    ordered: bool = False
    reaches_errors: bool = False  # Every plan evaluates all that can fail.


def set_local(settings: dict[str, object]) -> list[str]:
    return [f"SET LOCAL {name} = '{value}';\n" for name, value in settings.items()]


def _settings(rng: Random, tight: bool, workers: float) -> dict[str, object]:
    settings = {
        name: rng.choice(values) for name, (p, values) in SETTINGS.items() if rng.random() < p
    }
    draw = rng.random()
    if draw < workers + 0.12:
        settings.update(PARALLEL, max_parallel_workers_per_gather=rng.choice((1, 2, 2, 3)))
        if rng.random() < 0.9:  # On small tables, bhj's start-up costs would keep plans serial.
            settings.update(cpu_tuple_cost=rng.choice((0, 0.0001)), cpu_operator_cost=0.1)
        if draw >= workers:  # Most of a parallel plan's code, without the cost of forking.
            settings["max_parallel_workers"] = 0
        if rng.random() < 0.3:
            settings["parallel_leader_participation"] = "off"
    else:
        settings["max_parallel_workers_per_gather"] = 0
    if tight:
        settings.update({"work_mem": "64kB", "hash_mem_multiplier": 1})
        settings[rng.choice(("bhj.max_broadcast_size", "bhj.broadcast_threshold"))] = "64kB"
    settings["jit"] = "off"
    if rng.random() < 0.002:
        settings.update(jit="on", jit_above_cost=0, jit_inline_above_cost=-1)
        settings.update(jit_optimize_above_cost=-1)
    return settings


def _hint(rng: Random, aliases: list[str]) -> str:
    hint = " ".join(f"{rng.choice(HINTS)}({rng.choice(aliases)})" for _ in range(rng.randint(1, 2)))
    if rng.random() < 0.3:  # A damaged hint may draw a warning, and nothing more.
        at = rng.randrange(len(hint))
        hint = hint[:at] + rng.choice(('"', "(", ")", ",", " ", "é", "x" * 70, "")) + hint[at + 1 :]
    return hint


def _digest(rng: Random, query: Relation) -> str:
    """Sum up a long result in the server: fetching it would take most of the time."""
    row = "concat(row_number() OVER (), q)" if query.ordered else "q::text"
    fence = "" if query.ordered else rng.choice(("", " OFFSET 0", " OFFSET 0"))
    rows = f"SELECT {row} AS r FROM (\n{query.sql}{fence}\n) q"
    return optional(f"SELECT count(*), sum(hashtext(r)) FROM ({rows}) q", query.sql)


def _prelude(generator: Queries) -> list[str]:
    rng, statements = generator.rng, []
    if generator.chance(0.04):
        level = rng.choice(("REPEATABLE READ", "SERIALIZABLE"))
        statements.append(f"SET TRANSACTION ISOLATION LEVEL {level};\n")
    if generator.chance(0.05):
        statements.append("SET LOCAL timezone = 'America/Sao_Paulo';\n")
    if generator.chance(0.04, "writes"):
        name = rng.choice([table.name for table in generator.schema.tables if table.writable])
        change = rng.choice((f"DELETE FROM {name}", f"UPDATE {name} SET c0 = c0 / 3"))
        statements.append(f"{change} WHERE id % 29 = {rng.randrange(29)};\n")
    elif generator.schema.variables and generator.chance(0.04):
        variable = rng.choice(generator.schema.variables)
        name, keys = variable.name, ",".join(key.sql for key in variable.keys)
        replacement = f"broadcast('{name}', 'TABLE {name}', '{{{keys}}}', replace => true)"
        statements.append(f"SELECT bhj.{rng.choice((replacement, f'unpersist({name!r})'))};\n")
    elif generator.chance(0.1, "security"):
        statements.append("SET LOCAL ROLE pg_read_all_data;\n")
    return statements


def random_case(rng: Random, schema: Schema, workers: float = 0.05) -> Case:
    """Make a case; `workers` is the chance that it may start parallel workers."""
    tight = rng.random() < 0.1
    risk = rng.choices(("nowhere", "output", "anywhere"), (75, 18, 7))[0]
    settings = _settings(rng, tight, workers * (3 if tight else 1))
    generator = Queries(rng, schema, risk, large=tight)
    if generator.chance(0.08):
        generator.parameters = []
    query = generator.statement()
    prelude = [optional(statement) for statement in _prelude(generator)]

    if tight and "NOT IN (SELECT" in query.sql:  # Where bhj declines, stock would be quadratic.
        settings.update({"work_mem": "4MB", "bhj.max_broadcast_size": "64kB"})
    if "bhj.value(" in query.sql:  # It refuses a variable that is over the cap.
        settings.pop("bhj.max_broadcast_size", None)

    long = query.rows > MAX_FETCHED_ROWS
    sql = _digest(rng, query) if long and rng.random() < 0.97 else query.sql
    if generator.chance(0.08):
        hint = _hint(rng, generator.aliases)
        if generator.chance(0.3):
            settings["bhj.hints"] = hint
        else:
            sql = sql.replace("SELECT ", "SELECT " + optional(f"/*+ {hint} */ "), 1)

    fetches: tuple[str, ...] = ()
    if generator.parameters:
        types = ", ".join(parameter.type.name for parameter in generator.parameters)
        values = ", ".join(parameter.sql for parameter in generator.parameters)
        nulls = ", ".join("NULL" for _ in generator.parameters)
        settings["plan_cache_mode"] = "force_generic_plan"
        prelude.append(f"DEALLOCATE ALL;\nPREPARE p ({types}) AS\n{sql};\n")
        prelude += [optional(f"EXECUTE p ({nulls});\n")] if generator.chance(0.3) else []
        sql = f"EXECUTE p ({values})"
        generator.skips_rows = True  # A custom plan may fail in folding its constants.
    elif generator.chance(0.04, "cursors") and (query.ordered or query.rows < 1500):
        scroll = generator.chance(0.5)
        sql = f"DECLARE c {'SCROLL' if scroll else 'NO SCROLL'} CURSOR FOR\n{query.sql}"
        fetches = ("FETCH 1 FROM c", "FETCH 7 FROM c", "FETCH ALL FROM c")
        if scroll:
            again = ("FETCH BACKWARD ALL FROM c",) if generator.chance(0.5) else ()
            fetches = ("MOVE 5 IN c", "MOVE ABSOLUTE 0 IN c", *fetches, *again)
    elif not long and generator.chance(0.03, "writes") and "ROLE" not in "".join(prelude):
        prelude.append(f"CREATE TABLE result AS SELECT q::text FROM (\n{sql}\n) q;\n")
        sql, query.ordered = "TABLE result", False
    return Case(
        "".join(map(optional, set_local(settings))),
        "".join(prelude),
        sql,
        fetches,
        query.ordered,
        reaches_errors=risk != "anywhere" and not generator.skips_rows,
    )
