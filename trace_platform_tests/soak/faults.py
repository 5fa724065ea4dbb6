"""What goes wrong. Each fault lasts as long as `wait` takes, and then is mended."""

import signal
import time

import psycopg

from trace_platform.bench.proxy import Fault


def kill_server(cluster, random, wait):
    random.choice(cluster.servers).signal(signal.SIGKILL)
    wait()


def kill_maintainer(cluster, random, wait):
    random.choice(cluster.maintainers).signal(signal.SIGKILL)
    wait()


def pause_server(cluster, random, wait):
    _pause(random.choice(cluster.servers), wait)


def pause_maintainer(cluster, random, wait):
    _pause(random.choice(cluster.maintainers), wait)


def kill_committer(cluster, random, wait):
    _committer(cluster, random).signal(signal.SIGKILL)
    wait()


def pause_committer(cluster, random, wait):
    _pause(_committer(cluster, random), wait)


def _committer(cluster, random):
    """The server that is committing for the others, caught before or just after its PUT.

    Any server, if none has had to queue for a few seconds.
    """
    schema = cluster.environment.get("TRACE_PLATFORM_POSTGRES_SCHEMA", "trace_platform")
    at_work = (
        f"SELECT owner FROM {schema}.leases JOIN {schema}.commit_queue ON taken_under = token "
        "WHERE version IS NULL"
    )
    url, deadline = cluster.environment["TRACE_PLATFORM_POSTGRES_URL"], time.monotonic() + 3
    with psycopg.connect(url, autocommit=True) as connection:
        while time.monotonic() < deadline:
            if row := connection.execute(at_work).fetchone():
                time.sleep(random.uniform(0, 0.01))
                for server in cluster.servers:
                    if f":{server.pid}:" in row[0]:
                        return server
            time.sleep(0.002)
    return random.choice(cluster.servers)


def restart_postgres(cluster, random, wait):
    cluster.restart_postgres(wait)


def lose_notifications(cluster, random, wait):
    with psycopg.connect(cluster.environment["TRACE_PLATFORM_POSTGRES_URL"]) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"
        )
    wait()


def store_errors(cluster, random, wait):
    _inject(cluster, random, wait, "error", status=random.choice([500, 503]))


def store_stalls(cluster, random, wait):
    _inject(cluster, random, wait, "stall", seconds=random.uniform(0.5, 5))


def lose_answers(cluster, random, wait):
    _inject(cluster, random, wait, "drop_answer", method="PUT")


def _pause(process, wait):
    process.signal(signal.SIGSTOP)
    wait()
    process.signal(signal.SIGCONT)


def _inject(cluster, random, wait, effect, **details):
    chance = {"probability": random.choice([0.2, 0.6, 1]), "seed": random.randrange(2**31)}
    cluster.proxy.inject(Fault(effect, key=random.choice(["", "_delta_log"]), **chance, **details))
    wait()
    cluster.proxy.clear_faults()
    cluster.proxy.reset()


FAULTS = (
    *(kill_server, kill_maintainer, pause_server, pause_maintainer),
    *(kill_committer, pause_committer),
    *(restart_postgres, lose_notifications, store_errors, store_stalls, lose_answers),
)
