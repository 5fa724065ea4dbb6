import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from trace_platform_tests.soak.cluster import run_cluster
from trace_platform_tests.soak.run import PACE, Soak, listed

parser = argparse.ArgumentParser(prog="make soak ARGS=...")
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--pace", type=float, default=PACE, help="faults for each acknowledged batch")
parser.add_argument("--dagster", action="store_true", help="also run Dagster's daemon")
arguments = parser.parse_args()
sys.stdout.reconfigure(line_buffering=True)

folder, began = Path(tempfile.mkdtemp(prefix="trace-platform-soak-")), time.monotonic()
print(f"Logs are in {folder}, which is kept if anything fails.")
with run_cluster(folder, workers=(2, 1, 1), maintainers=3, dagster=arguments.dagster) as cluster:
    soak = Soak(cluster, arguments.seed)
    soak.suffer(arguments.faults, arguments.pace)
    steps = soak.faults.steps_struck
    writers, places = (Counter(s.split(".")[part] for s in steps.elements()) for part in (0, 1))
    print(f"Faults by kind: {listed(soak.struck)}.")
    print(f"Caught at a step, by writer: {listed(writers)}.")
    print(f"Caught at a step, by place: {listed(places)}.")
    print(f"That is {len(steps)} of the {len(cluster.traps.steps())} steps that were passed.")
    print(f"Work done: {listed(soak.work())}.")
    problems = soak.verdict()
print(*problems[:50], sep="\n")
print(
    f"Seed {arguments.seed}: {soak.struck.total()} faults in {time.monotonic() - began:.0f} s, "
    f"{len(problems)} problems."
)
if not problems:
    shutil.rmtree(folder)
sys.exit(bool(problems))
