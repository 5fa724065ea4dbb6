import subprocess

import pytest

from trace_platform.query.traces.lookup import find_trace
from trace_platform_tests.processes import eventually
from trace_platform_tests.soak.cluster import run_cluster
from trace_platform_tests.soak.faults import SHARES
from trace_platform_tests.soak.ledger import lookup_discrepancies
from trace_platform_tests.soak.run import Soak
from trace_platform_tests.spans import post, span, trace_id


@pytest.mark.timeout(600)
def test_one_of_each_fault_loses_nothing_and_the_judge_catches_a_planted_loss(tmp_path_factory):
    folder = tmp_path_factory.mktemp("soak")
    with run_cluster(folder, workers=(2, 1), maintainers=2, dagster=False) as cluster:
        soak = Soak(cluster, seed=1)
        soak.suffer(len(SHARES))
        assert soak.verdict() == []

        client, lost = cluster.clients[0], soak.ledger.facts[0]
        cluster.run("delete", lost.trace)
        eventually(lambda: lookup_discrepancies(client, {lost.trace: [lost]}))
        found = soak.ledger.discrepancies(client)
        assert {"spans", "search"} <= {each.split()[0] for each in found}
        assert soak.lost_from_the_bucket()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk takes privileges")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_a_retry_and_loses_nothing(small_disk, serve, connect):
    ballast = small_disk / "ballast"
    ballast.write_bytes(bytes(1_500_000))
    client, acknowledged = serve(lake_url=str(small_disk / "lake")), 0
    while (response := post(client, [span(trace_id(1), id=acknowledged + 1)])).is_success:
        acknowledged += 1
    assert response.status_code == 503
    assert b"No space left" in response.content
    assert (
        len(find_trace(client.platform.lake.catalog, client.platform.lake.spans, trace_id(1)).spans)
        == acknowledged
        > 0
    )
    ballast.unlink()
    post(client, [span(trace_id(1), id=acknowledged + 1)]).raise_for_status()
    restarted = connect(lake_url=str(small_disk / "lake")).lake
    assert (
        len(find_trace(restarted.catalog, restarted.spans, trace_id(1)).spans) == acknowledged + 1
    )
