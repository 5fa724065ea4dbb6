import os
import pwd
import signal
import stat
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest
import sqlalchemy

from trace_platform.errors import IncompatibleError, UnavailableError
from trace_platform.postgres import embedded
from trace_platform.postgres.embedded import binaries
from trace_platform.postgres.embedded.account import Account

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

PRELUDE = """
import os, sys, time, psycopg
from pathlib import Path
from trace_platform.postgres import embedded
home = Path(sys.argv[1])
"""
START = "print(embedded.ensure_running(home, durable=False), flush=True)\n"


@pytest.fixture
def home(tmp_path):
    yield tmp_path
    embedded.stop(tmp_path)


@pytest.fixture
def public_folder():
    """Unlike `tmp_path`, a folder that every user can enter."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)
        embedded.stop(Path(name))


def start(home):
    return embedded.ensure_running(home, durable=False)


def spawn(script, home):
    command = [sys.executable, "-c", PRELUDE + script, home]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def become(name):
    """Script text that drops root, after the imports, since Python itself may be root's alone."""
    user = pwd.getpwnam(name)
    return f"os.setgroups([]); os.setgid({user.pw_gid}); os.setuid({user.pw_uid})\n"


def ask(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def store_answer(url):
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 42 AS answer")


def pid_file(home):
    return home / "postgres" / "data" / "postmaster.pid"


def server(home):
    return psutil.Process(int(pid_file(home).read_text().split()[0]))


def test_data_and_url_outlast_a_restart(home):
    assert embedded.running_url(home) is None
    assert not embedded.stop(home)
    url = start(home)
    store_answer(url)
    assert embedded.running_url(home) == url
    assert embedded.stop(home)
    assert embedded.running_url(home) is None
    assert not embedded.stop(home)
    assert embedded.ensure_running(home) == url
    assert ask(url, "SELECT answer FROM kept") == 42
    assert ask(url, "SHOW fsync") == "on"


def test_processes_that_start_at_once_share_one_server(home):
    script = (
        "with psycopg.connect(embedded.ensure_running(home, durable=False)) as connection:\n"
        "    print(connection.execute('SELECT pg_postmaster_start_time()').fetchone())"
    )
    starters = [spawn(script, home) for _ in range(4)]
    answers = {starter.communicate()[0] for starter in starters}
    assert [starter.returncode for starter in starters] == [0] * 4
    assert len(answers) == 1


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGINT])
def test_the_server_outlives_its_starters_process_group(home, fate):
    script = f"import signal; signal.signal(2, signal.SIG_DFL)\n{START}time.sleep(300)"
    with spawn(script, home) as starter:
        url = starter.stdout.readline().strip()
        os.killpg(starter.pid, fate)
    assert ask(url, "SELECT 1") == 1


def test_a_starter_killed_while_creating_the_cluster_leaves_no_harm(home):
    with spawn(START, home) as starter:
        while starter.poll() is None and not any(home.glob("postgres/*/PG_VERSION")):
            time.sleep(0.005)
        starter.kill()
    assert ask(start(home), "SELECT 1") == 1


def test_a_crashed_server_recovers_though_its_pid_now_names_another_process(home):
    store_answer(start(home))
    crashed = server(home)
    owner = crashed.uids().real
    for process in [crashed, *crashed.children()]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=owner) as bystander:
        stale = pid_file(home).read_text().replace(str(crashed.pid), str(bystander.pid), 1)
        pid_file(home).write_text(stale)
        assert not embedded.stop(home)
        assert ask(start(home), "SELECT answer FROM kept") == 42
        assert bystander.poll() is None


@pytest.mark.parametrize("name", ["long" * 50, "a b,c%20&é'"], ids=["long", "odd"])
def test_any_home_works_with_both_drivers_and_keeps_its_permissions(tmp_path, name, monkeypatch):
    monkeypatch.setenv("PGPORT", "1")
    tmp_path.chmod(0o700)
    home = tmp_path / name
    before = {folder: folder.stat().st_mode for folder in home.parents}
    try:
        url = start(home)
        assert ask(url, "SELECT 1") == 1
        swapped = url.replace("postgresql:", "postgresql+psycopg2:")
        with sqlalchemy.create_engine(swapped, poolclass=sqlalchemy.NullPool).connect() as other:
            assert other.exec_driver_sql("SELECT 1").scalar() == 1
    finally:
        embedded.stop(home)
    assert {folder: folder.stat().st_mode for folder in home.parents} == before


def test_the_server_has_no_tcp_port_and_room_for_hundreds_of_connections(postgres_url):
    assert ask(postgres_url, "SHOW listen_addresses") == ""
    assert int(ask(postgres_url, "SHOW max_connections")) >= 300


@as_root
def test_no_other_user_can_connect_even_to_a_public_home(public_folder):
    url = start(public_folder)
    assert stat.S_IMODE((public_folder / "postgres").stat().st_mode) == 0o700
    script = f"try: psycopg.connect({url!r})\nexcept psycopg.Error as error: print(error)"
    for user in {"nobody", server(public_folder).username()}:
        assert "Permission denied" in spawn(become(user) + script, public_folder).communicate()[0]


@as_root
def test_an_ordinary_user_runs_a_server_of_their_own(public_folder):
    programs = binaries.find(Account.for_cluster(public_folder), public_folder)
    on_path = f"os.environ['PATH'] = {str(programs)!r}\n"
    os.chown(public_folder, pwd.getpwnam("nobody").pw_uid, -1)
    starter = spawn(become("nobody") + on_path + START, public_folder)
    assert ask(starter.communicate()[0].strip(), "SELECT 1") == 1
    assert server(public_folder).username() == "nobody"


def test_a_server_that_cannot_start_is_explained_by_its_log(own_postgres):
    own_postgres.stop()
    (own_postgres.home / "postgres" / "data" / "postgresql.conf").write_text("no_such_setting = 1")
    with pytest.raises(UnavailableError, match=r"(?s)did not start.*no_such_setting"):
        own_postgres.start()


def test_a_home_that_is_a_file_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UnavailableError, match="Not a directory"):
        start(tmp_path / "file")


def test_callers_at_once_create_a_database_once(postgres_url):
    with ThreadPoolExecutor(3) as pool:
        (url,) = set(pool.map(embedded.ensure_database, [postgres_url] * 3, ['odd "name'] * 3))
    assert ask(url, "SELECT current_database()") == 'odd "name'


class TestFindingBinaries:
    """On a machine that has only the stand-in programs that each test puts there."""

    @pytest.fixture(autouse=True)
    def bare_machine(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.delenv("MAMBA_EXE", raising=False)
        monkeypatch.delenv("CONDA_EXE", raising=False)
        monkeypatch.setattr(binaries, "INSTALL_PATTERNS", ())
        monkeypatch.setattr(binaries, "_EXTRA", "stand-in-extra")
        monkeypatch.setattr(binaries, "_cache", lambda: tmp_path / "cache")

    @staticmethod
    def write_program(path, script):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
        path.chmod(0o755)

    def install_postgres(self, folder, major):
        for name in ("initdb", "postgres"):
            self.write_program(folder / name, f"echo '{name} (PostgreSQL) {major}.1'")
        return folder

    def install_conda(self, root, major):
        package = self.install_postgres(root / "package", major)
        script = f'echo "$@" >> {root}/calls; mkdir "$5"; cp -R {package} "$5/bin"'
        self.write_program(root / "bin" / "conda", script)

    def install_extra(self, site, monkeypatch):
        record = site / "stand_in_extra-1.dist-info" / "RECORD"
        record.parent.mkdir(parents=True)
        record.write_text("extra/bin/initdb,,\nextra/bin/postgres,,\nlibrary.so,,\n")
        (site / "library.so").touch()
        record.with_name("METADATA").write_text("Name: stand-in-extra\nVersion: 1\n")
        monkeypatch.syspath_prepend(site)
        return self.install_postgres(site / "extra" / "bin", 16)

    def test_with_no_source_the_remedies_are_named(self, tmp_path):
        assert binaries.needs_extra()
        with pytest.raises(UnavailableError, match=r"`postgres` extra.*POSTGRES_URL"):
            binaries.find(Account(), tmp_path)

    def test_installed_binaries_come_before_conda(self, tmp_path):
        installed = self.install_postgres(tmp_path / "bin", 16)
        self.install_conda(tmp_path, 17)
        assert binaries.find(Account(), tmp_path) == installed
        assert not (tmp_path / "calls").exists()

    def test_conda_installs_the_clusters_own_version_once(self, tmp_path):
        self.install_postgres(tmp_path / "bin", 17)
        self.install_conda(tmp_path, 15)
        (tmp_path / "PG_VERSION").write_text("15\n")
        (found,) = {binaries.find(Account(), tmp_path) for _ in range(2)}
        assert found.is_relative_to(tmp_path / "cache")
        (call,) = (tmp_path / "calls").read_text().splitlines()
        assert call.endswith("--override-channels --channel conda-forge postgresql=15")
        assert not binaries.needs_extra()

    def test_the_extra_stands_in_when_conda_fails(self, tmp_path, monkeypatch):
        self.write_program(tmp_path / "bin" / "conda", "echo the network is down; exit 1")
        with pytest.raises(UnavailableError, match="the network is down"):
            binaries.find(Account(), tmp_path)
        extra = self.install_extra(tmp_path / "site", monkeypatch)
        assert binaries.find(Account(), tmp_path) == extra

    @as_root
    def test_an_extra_that_only_root_can_reach_is_copied(
        self, tmp_path, public_folder, monkeypatch
    ):
        monkeypatch.setattr(binaries, "_cache", lambda: public_folder / "cache")
        self.install_extra(tmp_path / "site", monkeypatch)
        found = binaries.find(Account.for_cluster(tmp_path), tmp_path)
        assert found.is_relative_to(public_folder)

    def test_another_major_version_is_refused_with_both_numbers(self, tmp_path):
        self.install_postgres(tmp_path / "bin", 17)
        (tmp_path / "PG_VERSION").write_text("15\n")
        with pytest.raises(IncompatibleError, match=r"made by Postgres 15.*only version 17"):
            binaries.find(Account(), tmp_path)
