"""Seeded fault schedules in the simulator. Every one must end in a right answer.

One seed in 3 has a detached job, and strikes its coordinator, its standby, the submitter or all peers.
One seed in 50 instead cuts a network of up to 256 peers, and bounds the messages and memory of its healing.

python benchmarks/soak.py                 2,000 schedules
python benchmarks/soak.py --seed 17       replay one, with the peers' log
"""

import argparse
import logging
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads would spin on the other processes' cores
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.recovery.detached_schedules import run_detached_schedule
from tests.recovery.healing import run_healing
from tests.recovery.schedules import run_schedule

HEALING_EVERY = 50
DETACHED_EVERY = 3
SCHEDULES = {"ordinary": run_schedule, "detached": run_detached_schedule}


def run_seed(seed, only, describe=lambda text: None):
    if only or seed % HEALING_EVERY < HEALING_EVERY - 1:
        return SCHEDULES[only or ("ordinary" if seed % DETACHED_EVERY else "detached")](seed, describe)
    describe(run_healing(seed, describe))
    return {"faults": 2, "recoveries": 0, "rebalances": 0}


def attempt(only, seed):
    try:
        return run_seed(seed, only)
    except Exception as error:
        options = f"--seed {seed} --only {only}" if only else f"--seed {seed}"
        print(f"FAILED, replay with `python benchmarks/soak.py {options}`: {error!r}", flush=True)
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--only", choices=SCHEDULES, help="one kind of job for every seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if options.seed is not None:
        logging.basicConfig(level=logging.INFO, format="%(message)s")
        print(run_seed(options.seed, options.only, describe=print))
        return 0
    started_s = time.monotonic()
    with ProcessPoolExecutor(options.processes, initializer=logging.disable) as pool:
        seeds = range(options.first, options.first + options.count)
        outcomes = list(pool.map(partial(attempt, options.only), seeds, chunksize=5))
    passed = [outcome for outcome in outcomes if outcome]
    print(
        f"{len(passed)} passed, {len(outcomes) - len(passed)} failed "
        f"in {time.monotonic() - started_s:.0f} s, "
        f"with {sum(one['faults'] for one in passed):,} fault events, "
        f"{sum(one['recoveries'] for one in passed):,} recoveries, "
        f"{sum(one.get('takeovers', 0) for one in passed):,} takeovers "
        f"and {sum(one['rebalances'] for one in passed):,} rebalances"
    )
    return len(passed) < len(outcomes)


if __name__ == "__main__":
    sys.exit(main())
