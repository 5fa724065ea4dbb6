"""Where each trace lies in time: its first and last start in each hour that it touches.

Traces are known by a 41-bit hash of their id. Two that collide share bounds, which costs a little
pruning and never a span.
"""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from psycopg import errors

from trace_platform.errors import UnavailableError
from trace_platform.postgres.database import Connection, Database
from trace_platform.times import HOUR

Int64s = NDArray[np.int64]

_HOUR_BITS = 23
_HOUR_MASK = 2**_HOUR_BITS - 1
_WEEK_HOURS = 7 * 24
_QUICK_QUESTIONS = 1000

_FIND = f"""
    SELECT pg_postmaster_start_time() || ' ' || pg_relation_filenode('trace_bounds'),
           (SELECT hour FROM bounds_horizon),
           ARRAY(SELECT path FROM bounded_files WHERE path = ANY(%s::text[])),
           string_agg(int8send(key) || int4send(first_ms) || int4send(last_ms), '')
    FROM unnest(%s::bigint[]) AS wanted, LATERAL (
        SELECT * FROM trace_bounds WHERE key BETWEEN wanted AND wanted + {_HOUR_MASK} OFFSET 0
    ) AS found
"""
_ROW = np.dtype([("key", ">i8"), ("first", ">i4"), ("last", ">i4")])


@dataclass(frozen=True)
class TraceBounds:
    """One consistent view of some traces' bounds, and of what the bounds cover."""

    trace_keys: Int64s
    first: Int64s
    last: Int64s
    """Microseconds, inclusive."""
    bounded_paths: frozenset[str]
    """Those of the files asked about whose spans have bounds."""
    horizon: int
    """Spans that start before this may have lost their bounds."""
    generation: str
    """Changes when Postgres restarts or the table is replaced, after which it may know less."""


def trace_keys(ids: bytes) -> Int64s:
    """The keys of concatenated 16-byte ids. They are stored, so the hash must never change."""
    halves = np.frombuffer(ids, ">u8").astype(np.uint64)
    keys: Int64s = _mix(_mix(halves[::2]) ^ halves[1::2]).view(np.int64) & ~_HOUR_MASK
    return keys


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finalizer."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


class Bounds:
    """The index that tells a lookup in which hours a trace has spans."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables: dict[int, str] = {}

    def record(self, keys: Int64s, starts: Int64s, paths: Sequence[str]) -> None:
        """Widen the bounds to hold these spans, which are all those of the files at `paths`."""
        hours, offsets = np.divmod(starts, HOUR)
        order = np.argsort(keys | hours)
        spans, millis = (keys | hours)[order], offsets[order] // 1000
        rows, at = np.unique(spans, return_index=True)
        first, last = np.minimum.reduceat(millis, at), np.maximum.reduceat(millis, at)
        weeks = (rows & _HOUR_MASK) // _WEEK_HOURS
        try:
            with self._database.connection() as connection:
                tables = {week: self._table(connection, week) for week in np.unique(weeks).tolist()}
                with connection.transaction():
                    # Every writer locks rows in this same order, so none can deadlock.
                    for week, table in tables.items():
                        mine = weeks == week
                        _upsert(connection, table, rows[mine], first[mine], last[mine])
                    self._mark(connection, paths)
        except UnavailableError:
            self._tables.clear()
            raise

    def find(self, keys: Int64s, paths: Sequence[str] = ()) -> TraceBounds:
        with self._database.connection() as connection:
            # A lookup has a fallback. Asking about many traces or files may rightly take long.
            quick = len(keys) + len(paths) <= _QUICK_QUESTIONS
            with connection.promptly() if quick and connection.behind_pooler else nullcontext():
                cursor = connection.execute(
                    _FIND, [list(paths), _array(keys)], prepare=True, binary=True
                )
            [(generation, horizon, bounded, packed)] = cursor.fetchall()
        rows = np.frombuffer(packed or b"", _ROW)
        found = rows["key"].astype(np.int64)
        hours = (found & _HOUR_MASK) * HOUR
        return TraceBounds(
            trace_keys=found & ~_HOUR_MASK,
            first=hours + rows["first"].astype(np.int64) * 1000,
            last=hours + rows["last"].astype(np.int64) * 1000 + 999,
            bounded_paths=frozenset(bounded),
            horizon=(horizon or 0) * HOUR,
            generation=generation,
        )

    def inherit(self, sources: Sequence[str], paths: Sequence[str]) -> bool:
        """Mark files rewritten from `sources` as bounded, if all of those are."""
        with self._database.connection() as connection:
            known = connection.execute(
                "SELECT FROM bounded_files WHERE path = ANY(%s)", [list(sources)]
            )
            if known.rowcount < len(set(sources)):
                return False
            self._mark(connection, paths)
            return True

    def forget_files(self, paths: Sequence[str]) -> None:
        with self._database.connection() as connection:
            connection.execute("DELETE FROM bounded_files WHERE path = ANY(%s)", [list(paths)])

    def forget_files_before(self, prefix: str, end: str) -> None:
        """As `forget_files`, for the paths whose rest after a prefix sorts before `end`."""
        with self._database.connection() as connection:
            connection.execute(
                'DELETE FROM bounded_files WHERE starts_with(path, %s) AND path COLLATE "C" < %s',
                [prefix, prefix + end],
            )

    def drop_before(self, horizon: int) -> None:
        """Give up the bounds of whole hours before this time. The fallback then serves them."""
        hour = horizon // HOUR
        self._tables.clear()  # Thinning records the kept traces' bounds again in these weeks.
        with self._database.connection() as connection:
            connection.execute(
                "INSERT INTO bounds_horizon (hour) VALUES (%s) ON CONFLICT (only_row) "
                "DO UPDATE SET hour = greatest(bounds_horizon.hour, excluded.hour)",
                [hour],
            )
            for week, table in _weekly_tables(connection).items():
                if (week + 1) * _WEEK_HOURS <= hour:
                    # Lookups queue behind a drop that waits, so it gives up until the next run.
                    with suppress(errors.LockNotAvailable):
                        _drop_week(connection, week, table)
            connection.execute(
                "DELETE FROM ONLY trace_bounds WHERE key & %s < %s", [_HOUR_MASK, hour]
            )

    def lower_horizon(self, horizon: int) -> None:
        """Declare that bounds are complete again from this time on."""
        with self._database.connection() as connection:
            hour = -(-horizon // HOUR)
            connection.execute("UPDATE bounds_horizon SET hour = least(hour, %s)", [hour])

    def size(self) -> int:
        """Bytes that the bounds take in Postgres, indexes included."""
        with self._database.connection() as connection:
            tables = ["trace_bounds", *_weekly_tables(connection).values()]
            [(size,)] = connection.execute(
                "SELECT sum(pg_total_relation_size(name)) FROM unnest(%s::regclass[]) AS name",
                [tables],
            ).fetchall()
        return int(size)

    @staticmethod
    def _mark(connection: Connection, paths: Iterable[str]) -> None:
        connection.execute(
            "INSERT INTO bounded_files (path) SELECT unnest(%s::text[]) ON CONFLICT DO NOTHING",
            [sorted(paths)],
        )

    def _table(self, connection: Connection, week: int) -> str:
        """The week's own table, or else the parent, which can hold the bounds of any week."""
        if week not in self._tables:
            [(name,)] = connection.execute("SELECT open_bounds_week(%s)", [week]).fetchall()
            [(writable,)] = connection.execute(
                "SELECT bool_and(has_table_privilege(to_regclass(%s), privilege)) "
                "FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) AS privilege",
                [name],
            ).fetchall()
            if name == "trace_bounds" or not writable:
                return "trace_bounds"
            self._tables[week] = name
        return self._tables[week]


def _drop_week(connection: Connection, week: int, table: str) -> None:
    [(dropped,)] = connection.execute("SELECT drop_bounds_week(%s)", [week]).fetchall()
    if not dropped:
        # Another role owns the table. Grants on the parent are enough to empty it.
        connection.execute(
            "DELETE FROM trace_bounds WHERE pg_relation_size(to_regclass(%(table)s)) > 0 "
            "AND tableoid = to_regclass(%(table)s)",
            {"table": table},
        )


def _weekly_tables(connection: Connection) -> dict[int, str]:
    rows = connection.execute(
        "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid "
        "WHERE inhparent = 'trace_bounds'::regclass"
    )
    return {int(name.rpartition("_")[2]): name for (name,) in rows}


def _upsert(connection: Connection, table: str, *columns: Int64s) -> None:
    connection.execute(
        f"""
        INSERT INTO {table} AS old SELECT unnest(%s::bigint[]), unnest(%s::int[]), unnest(%s::int[])
        ON CONFLICT (key) DO UPDATE
        SET first_ms = least(old.first_ms, excluded.first_ms),
            last_ms = greatest(old.last_ms, excluded.last_ms)
        WHERE excluded.first_ms < old.first_ms OR excluded.last_ms > old.last_ms
        """.encode(),
        [_array(column) for column in columns],
    )


def _array(numbers: Int64s) -> str:
    """An array literal, which is several times quicker to make than adapting a list."""
    return "{" + str(numbers.tolist())[1:-1] + "}"
