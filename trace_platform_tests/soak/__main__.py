import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from trace_platform_tests.soak.cluster import run_cluster
from trace_platform_tests.soak.run import suffer, verdict

parser = argparse.ArgumentParser(prog="make soak ARGS=...")
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="trace-platform-soak-"))
print(f"Logs are in {folder}, which is kept if anything fails.")
with run_cluster(folder, servers=3, maintainers=2, dagster=True) as cluster:
    ledger = suffer(cluster, arguments.faults, arguments.seed, lambda line: print(line, flush=True))
    problems = verdict(cluster, ledger)
    done = dict(cluster.tasks_done())
print(*problems[:50], sep="\n")
print(
    f"{arguments.faults} faults, {len(ledger.facts):,} spans, {ledger.reads:,} reads, "
    f"tasks {done}: {len(problems)} problems."
)
if not problems:
    shutil.rmtree(folder)
sys.exit(bool(problems))
