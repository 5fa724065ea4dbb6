"""What goes wrong. Each fault lasts as long as `wait` takes, and then is mended."""

import signal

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
    *(restart_postgres, lose_notifications, store_errors, store_stalls, lose_answers),
)
