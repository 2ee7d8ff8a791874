"""Runs MINX, PyTorch and OpenBLAS in turn on the same cores, for several rounds, and compares their medians."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from commands import CORES, HERE, command_run, launcher_for
from workloads import WORKLOADS, Workload

RANKS = 2
RANK_THREADS = max(1, CORES // RANKS)


@dataclass(frozen=True)
class Layout:
    ranks: int
    threads: int
    settings: tuple[str, ...] = ()


THREADED = Layout(1, CORES)
MINX_LAYOUTS = {
    "threads": THREADED,
    "one rank": Layout(1, RANK_THREADS),
    "data 2": Layout(RANKS, RANK_THREADS, ("parallel.shard=optimizer",)),
    "data 2, shard full": Layout(RANKS, RANK_THREADS, ("parallel.shard=full",)),
    "tensor 2": Layout(RANKS, RANK_THREADS, ("parallel.tensor=2",)),
    "pipeline 2": Layout(RANKS, RANK_THREADS, ("parallel.pipeline=2",)),
}
TORCH_MODES = ["eager", "compiled", "ddp", "fsdp2"]


@dataclass
class Measurement:
    seconds: float
    peak_bytes: int


def minx_measure(program: Path, workload: Workload, layout: Layout = THREADED) -> Measurement:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "recipe.yaml").write_text(json.dumps(workload.recipe(HERE.parent / "LICENSE", folder / "run")))
        launcher = launcher_for(layout.ranks) if layout.ranks > 1 else []
        options = [f"--set={setting}" for setting in layout.settings]
        command = [*launcher, str(program), str(folder / "recipe.yaml"), "--json", *options]
        result = json.loads(command_run(command, layout.threads))
        seconds = [json.loads(line)["seconds"] for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    return Measurement(statistics.median(seconds[workload.warmup_steps :]), result["measured_peak_bytes"])


def torch_measure(workload: Workload, mode: str) -> Measurement:
    distributed = mode in ("ddp", "fsdp2")
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={RANKS}"]
    command = [sys.executable, *(launcher if distributed else []), str(HERE / "torch_steps.py"), workload.name, mode]
    result = json.loads(command_run(command, RANK_THREADS if distributed else CORES))
    return Measurement(statistics.median(result["seconds"][workload.warmup_steps :]), result["peak_bytes"])


def report(workload: Workload, rounds: dict[str, list[Measurement]], sgemm_rates: list[float]) -> None:
    seconds = {name: statistics.median(m.seconds for m in runs) for name, runs in rounds.items()}
    peaks = {name: statistics.median(m.peak_bytes for m in runs) for name, runs in rounds.items()}
    sgemm = statistics.median(sgemm_rates)
    print(f"\n{workload.name}, on {CORES} cores; OpenBLAS SGEMM {sgemm / 1e9:.0f} GFLOP/s\n")
    print("| Run | Step (ms) | Range of rounds | Tokens/s | MFU, of SGEMM | Against one rank | Peak MiB a process |")
    print("|---|---|---|---|---|---|---|")
    alone = seconds.get("MINX one rank")
    for name, runs in rounds.items():
        mfu = "" if name == "MINX one rank" else f"{workload.model_flops() / seconds[name] / sgemm:.0%}"
        gain = f"{alone / seconds[name]:.2f}" if alone and name.startswith("MINX") else ""
        print(
            f"| {name} | {seconds[name] * 1e3:.1f} "
            f"| {min(m.seconds for m in runs) * 1e3:.0f} to {max(m.seconds for m in runs) * 1e3:.0f} "
            f"| {workload.batch * workload.length / seconds[name]:,.0f} "
            f"| {mfu} | {gain} | {peaks[name] / 2**20:.0f} |"
        )
    best = min((name for name in seconds if name.startswith("PyTorch")), key=lambda name: seconds[name])
    ours = seconds["MINX threads"]
    print(
        f"\nMINX threads: {seconds['PyTorch eager'] / ours:.2f}x eager, {seconds[best] / ours:.2f}x the best ({best}), "
        f"{peaks['MINX threads'] / peaks['PyTorch eager']:.2f}x eager's memory",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    parser.add_argument("--quick", action="store_true", help="only the threaded process against eager PyTorch")
    arguments = parser.parse_args()
    program = arguments.programs / "minx-train"

    for workload in (WORKLOADS[name] for name in arguments.workload or WORKLOADS):
        rounds: dict[str, list[Measurement]] = {}
        sgemm_rates = []
        for number in range(arguments.rounds):
            print(f"{workload.name}: round {number + 1} of {arguments.rounds}", file=sys.stderr)
            for name, layout in reversed(list(MINX_LAYOUTS.items())[: 1 if arguments.quick else None]):
                rounds.setdefault(f"MINX {name}", []).append(minx_measure(program, workload, layout))
            sgemm_rates.append(float(command_run([sys.executable, str(HERE / "sgemm_rate.py")], CORES)))
            for mode in TORCH_MODES[: 1 if arguments.quick else None]:
                rounds.setdefault(f"PyTorch {mode}", []).append(torch_measure(workload, mode))
        report(workload, rounds, sgemm_rates)


if __name__ == "__main__":
    main()
