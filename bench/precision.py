"""Race `precision="bf16"` against OpenVINO's default, which is bf16 on a CPU that has it. Cases are as for race.py."""

import argparse
import os
import statistics
from pathlib import Path

import numpy as np
from peers import PEERS, Runner, milliseconds, openvino

import cwise

ROUNDS = 5
RUNS = 20


def with_cwise(case: Path, arrays: list[np.ndarray], threads: int) -> Runner:
    model = cwise.load(next(case.glob("model.*")), threads=threads, precision="bf16")

    def results() -> list[np.ndarray]:
        result = model(*arrays)
        return list(result) if isinstance(result, tuple) else [result]

    return lambda: model(*arrays), results


def race(case: Path, threads: int) -> None:
    arrays = list(np.load(case / "inputs.npz").values())
    want = np.load(case / "outputs.npz")["arr_0"]
    files = [file for kind in PEERS["OpenVINO"][1] for file in case.glob(kind)]
    runners = [with_cwise(case, arrays, threads)]
    runners += [openvino(threads, may_round=True)(str(file), arrays) for file in files]
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(ROUNDS):
        for (run, _), its_times in zip(runners, times):
            its_times += [milliseconds(run) for _ in range(RUNS)]
    errors = [np.linalg.norm(results()[0] - want) / np.linalg.norm(want) for _, results in runners]
    (ours, our_error), *peers = zip(map(statistics.median, times), errors)
    best, its_error = min(peers)
    cells = [f"{ours:.3g}", f"{best:.3g}", f"{best / ours:.2f}x", f"{our_error:.2%}", f"{its_error:.2%}"]
    print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    print("| Case | cwise | OpenVINO | Speed-up | cwise's error | OpenVINO's |")
    print("| --- " * 6 + "|")
    for case in args.cases:
        race(case, args.threads)


if __name__ == "__main__":
    main()
