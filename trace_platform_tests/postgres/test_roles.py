"""Postgres roles that do not own the tables."""

import uuid
from contextlib import ExitStack

import numpy as np
import psycopg
import pytest
from typer.testing import CliRunner

from trace_platform import cli, times
from trace_platform.errors import InvalidInputError, UnavailableError
from trace_platform.postgres import migrations, urls
from trace_platform.postgres.bounds import Bounds, trace_keys
from trace_platform.postgres.database import Database
from trace_platform.times import DAY

KEY = trace_keys(bytes(range(16)))
NOW = times.micros(times.now())
ROWS = "SELECT, INSERT, UPDATE, DELETE"


class Roles(ExitStack):
    """A schema that belongs to the role `owner`, and other roles to use it as."""

    def __init__(self, url):
        super().__init__()
        self._url, self.schema = url, f"test_{uuid.uuid4().hex}"
        self.execute = self.enter_context(psycopg.connect(url, autocommit=True)).execute
        self.owner = self.new()
        self.execute(f"CREATE SCHEMA {self.schema} AUTHORIZATION {self.owner}")

    def new(self, on_schema=None, on_tables=ROWS):
        role = f"role_{uuid.uuid4().hex}"
        self.execute(f"CREATE ROLE {role} LOGIN")
        if on_schema:
            self.execute(f"GRANT {on_schema} ON SCHEMA {self.schema} TO {role}")
            self.execute(f"GRANT {on_tables} ON ALL TABLES IN SCHEMA {self.schema} TO {role}")
        return role

    def url(self, role):
        return urls.build(urls.parse(self._url) | {"user": role})

    def database(self, role):
        database = Database(self.url(role), self.schema)
        self.callback(database.close)
        return database

    def install_older_release(self):
        older = migrations.known()[:3]
        with self.database(self.owner).session() as connection:
            connection.execute("CREATE TABLE schema_versions (version integer, additive boolean)")
            for migration in older:
                connection.execute(migration.statements)
                connection.execute(
                    "INSERT INTO schema_versions VALUES (%s, true)", [migration.version]
                )

    def owners(self, pattern="%"):
        query = "SELECT tableowner FROM pg_tables WHERE schemaname = %s AND tablename LIKE %s"
        return [owner for (owner,) in self.execute(query, [self.schema, pattern])]

    def weeks(self):
        return len(self.owners(r"trace\_bounds\_%"))


@pytest.fixture
def roles(postgres_url):
    with Roles(postgres_url) as made:
        yield made


def record_then_drop_the_older(bounds):
    for start in (NOW, NOW - 21 * DAY):
        bounds.record(KEY, np.array([start]), [])
    assert len(bounds.find(KEY).first) == 2
    bounds.drop_before(NOW - 7 * DAY)
    assert bounds.find(KEY).first.tolist() == [NOW // 1000 * 1000]


def test_a_role_with_only_row_grants_makes_and_drops_weeks(roles):
    roles.database(roles.owner).migrate()
    first, rotated = roles.new("USAGE"), roles.new("USAGE")
    for role in (first, rotated, roles.owner):
        record_then_drop_the_older(Bounds(roles.database(role)))
        assert roles.weeks() == 1
    assert roles.execute(f"SELECT FROM ONLY {roles.schema}.trace_bounds").rowcount == 0
    assert set(roles.owners()) == {roles.owner}


def test_an_upgrade_by_a_role_that_owns_nothing_loses_no_bounds(roles):
    roles.install_older_release()
    user, owner = (
        Bounds(roles.database(roles.new("ALL", "ALL"))),
        Bounds(roles.database(roles.owner)),
    )
    record_then_drop_the_older(user)
    assert roles.weeks() == 0
    owner.record(KEY, np.array([NOW - 21 * DAY]), [])
    assert roles.weeks() == 1
    record_then_drop_the_older(user)


def test_an_upgrade_by_a_member_of_the_owner_outlives_that_member(roles):
    roles.install_older_release()
    member = roles.new()
    roles.execute(f"GRANT {roles.owner} TO {member}")
    record_then_drop_the_older(Bounds(roles.database(member)))
    roles.execute(f"DROP ROLE {member}")
    record_then_drop_the_older(Bounds(roles.database(roles.new("USAGE"))))


def test_a_role_that_may_not_migrate_is_told_what_to_run(roles, configure, monkeypatch):
    roles.install_older_release()
    known = [*migrations.known(), migrations.Migration(900, True, "CREATE TABLE added (n integer)")]
    monkeypatch.setattr(migrations, "known", lambda: known)
    user = roles.database(roles.new("USAGE"))
    with pytest.raises(InvalidInputError, match="trace-platform migrate"), user.connection():
        pass
    configure(postgres_url=roles.url(roles.owner), postgres_schema=roles.schema)
    assert "Applied migrations 4, " in CliRunner().invoke(cli.build(), ["migrate"]).output
    with user.connection() as connection:
        assert connection.execute("INSERT INTO added VALUES (1)").rowcount == 1


def test_a_role_that_only_reads_is_told_so_and_drops_nothing(roles):
    Bounds(roles.database(roles.owner)).record(KEY, np.array([NOW]), [])
    reader = roles.database(roles.new("USAGE", "SELECT"))
    with pytest.raises(UnavailableError, match="lacks a grant: permission denied"):
        Bounds(reader).record(KEY, np.array([NOW]), [])
    with reader.connection() as connection:
        connection.execute("SELECT drop_bounds_week(%s)", [NOW // (7 * DAY)])
    assert roles.weeks() == 1
