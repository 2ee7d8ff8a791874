#!/usr/bin/env python3
"""Checks and times MINX on this machine's GPU in under 10 minutes, and prints one table.

It runs from the archive, with any Python that has PyTorch and transformers; without them it leaves out the comparison.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from workloads import LLAMA_1B, Workload

HERE = Path(__file__).resolve().parent
BUDGET_SECONDS = 570

# Dense bf16 TFLOP/s, from NVIDIA's data sheets. The first name that matches counts.
PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}

# Long enough for two blocks of tokens and several tiles, and short enough for the CPU.
CHECKED = Workload("checked", 257, 256, 704, 4, 4, batch=4, length=320, warmup_steps=0, timed_steps=5, kv_heads=2)
REHEARSED = Workload("rehearsed", 257, 16, 32, 2, 2, batch=4, length=16, warmup_steps=1, timed_steps=2, kv_heads=2)
LAYOUTS = {
    "data 2": "parallel.shard=optimizer",
    "data 2, shard full": "parallel.shard=full",
    "tensor 2": "parallel.tensor=2",
    "pipeline 2": "parallel.pipeline=2",
}

# NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
NCCL_ON_ONE_GPU = (
    'NCCL_HOSTID="rank$OMPI_COMM_WORLD_RANK" NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_NET=Socket '
    'NCCL_SOCKET_IFNAME=lo exec "$@" --collectives nccl'
)

Result = tuple[str, bool | None]  # what was seen, and whether that is good; None where there is no target


class NotRunError(Exception):
    pass


def process_end(process: subprocess.Popen[bytes], patience: float) -> None:
    """mpirun is given time to end its ranks, which are in groups of their own."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(patience)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@dataclass
class Run:
    summary: dict[str, Any]
    steps: list[dict[str, Any]]

    def column(self, key: str) -> list[Any]:
        return [step[key] for step in self.steps]


@dataclass
class Bench:
    programs: Path
    folder: Path
    device: str
    checked: Workload
    timed: Workload
    deadline: float = field(default_factory=lambda: time.monotonic() + BUDGET_SECONDS)
    rates: dict[str, float] = field(default_factory=dict)  # FLOP/s
    hardware: dict[str, Any] = field(default_factory=dict)
    runs: int = 0

    def call(self, command: list[str], seconds: float, enough: Callable[[], bool] = lambda: False) -> str:
        """Gives the last line that a command prints. It is ended early once it has done `enough`."""
        end = min(time.monotonic() + seconds, self.deadline)
        if time.monotonic() >= end:
            raise NotRunError("out of time")
        out, err = self.folder / "out", self.folder / "err"
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, start_new_session=True)
        while process.poll() is None and not enough() and time.monotonic() < end:
            time.sleep(0.05)
        if process.poll() is None:
            process_end(process, patience=3 if command[0].endswith("mpirun") else 0)
        if process.returncode != 0 and not enough():
            said = out.read_text()[-2000:] + err.read_text()
            print(f"{' '.join(command)}\n{said}", file=sys.stderr)
            raise RuntimeError("timed out" if time.monotonic() >= end else f"exit {process.returncode}; see above")
        return ("\n" + out.read_text()).splitlines()[-1]

    def training(self, workload: Workload, numerics: str) -> tuple[list[str], Path]:
        """A command, and the metrics that it will write."""
        self.runs += 1
        recipe, output = self.folder / "recipe.json", self.folder / f"run-{self.runs}"
        recipe.write_text(json.dumps(workload.recipe(self.folder / "text.txt", output) | {"numerics": numerics}))
        return [str(self.programs / "minx-train"), str(recipe), "--json", "--timeout=40"], output / "metrics.jsonl"

    def train(self, numerics: str, *options: str, launcher: tuple[str, ...] = ()) -> Run:
        command, metrics = self.training(self.checked, numerics)
        summary = json.loads(self.call([*launcher, *command, f"--device={self.device}", *options], 60))
        if summary["hardware"]["device"] == self.device:
            self.hardware = summary["hardware"]
        return Run(summary, [json.loads(line) for line in metrics.read_text().splitlines()])

    def train_on_two(self, numerics: str, setting: str, *wrapper: str) -> Run:
        bundled = self.programs / "mpirun"
        mpirun = (str(bundled) if bundled.exists() else "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2")
        return self.train(numerics, "--share-gpu", f"--set={setting}", launcher=(*mpirun, *wrapper))

    @cached_property
    def on_cpu(self) -> Run:
        return self.train("exact", "--device=cpu")

    @cached_property
    def has_two_gpus(self) -> bool:
        return bool(self.train_on_two("exact", LAYOUTS["data 2"]).summary["hardware"].get("collectives") == "nccl")

    def needs_gpu(self) -> None:
        if self.device != "cuda":
            raise NotRunError("needs a GPU")

    def kernels(self) -> Result:
        command = [str(self.programs / "minx-audit"), "kernels", f"--device={self.device}", "--json"]
        checks = json.loads(self.call([*command, f"--cases={3 if self.timed is REHEARSED else 30}"], 90))["checks"]
        worst = max(check["worst_error"] for check in checks)
        return f"{len(checks)} agree; the largest error in fast numerics is {worst:.2%}", True

    def sanitized(self, tool: str) -> Result:
        self.needs_gpu()
        if not shutil.which("compute-sanitizer") or self.timed is REHEARSED:
            raise NotRunError("needs compute-sanitizer and a real GPU")
        ours = [] if tool == "memcheck" else ["--kernel-name", "kns=Args"]
        audit = [str(self.programs / "minx-audit"), "kernels", "--device=cuda", "--cases=3"]
        self.call(["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *ours, *audit], 60)
        return "clean", True

    def exact(self, run: Run) -> Result:
        same = all(run.column(key) == self.on_cpu.column(key) for key in ("fingerprint", "loss", "grad_norm"))
        through = run.summary["hardware"].get("collectives") if run.summary["hardware"]["ranks"] > 1 else None
        return run.summary["fingerprint"] + (f", through {through}" if through else ""), same

    def exact_through_nccl(self, setting: str) -> Result:
        self.needs_gpu()
        if self.has_two_gpus:
            raise NotRunError("two GPUs were used")
        return self.exact(self.train_on_two("exact", setting, "sh", "-c", NCCL_ON_ONE_GPU, "sh"))

    def fast(self, train: Callable[[], Run]) -> Result:
        self.needs_gpu()
        first, second = train(), train()
        error = max(abs(a / b - 1) for a, b in zip(first.column("loss"), self.on_cpu.column("loss"), strict=True))
        repeats = first.column("fingerprint") == second.column("fingerprint")
        return (
            f"loss within {error:.1e} of exact; {'repeats' if repeats else 'does not repeat'}",
            repeats and error < 2**-8,
        )

    def rate_note(self, name: str, workload: Workload, seconds: list[float]) -> Result:
        step = statistics.median(seconds[workload.warmup_steps :])
        self.rates[name] = workload.model_flops() / step
        return f"{workload.batch * workload.length / step:,.0f} tokens/s, {self.rates[name] / 1e12:.3g} TFLOP/s", None

    def speed(self, numerics: str) -> Result:
        """The run is ended before its last step, which spares writing a checkpoint."""
        if numerics == "fast":
            self.needs_gpu()
        workload = self.timed if numerics == "fast" else replace(self.timed, batch=4, warmup_steps=1, timed_steps=3)
        command, metrics = self.training(replace(workload, timed_steps=100_000), numerics)

        def lines() -> list[str]:
            return metrics.read_text().split("\n")[:-1][: workload.steps] if metrics.exists() else []

        self.call([*command, f"--device={self.device}"], 90, lambda: len(lines()) == workload.steps)
        return self.rate_note(numerics, workload, [json.loads(line)["seconds"] for line in lines()])

    def peer(self) -> Result:
        if not all(importlib.util.find_spec(name) for name in ("torch", "transformers")):
            raise NotRunError("needs PyTorch and transformers")
        device = "cpu" if self.timed is REHEARSED else "cuda"
        command = [sys.executable, str(HERE / "torch_gpu.py"), json.dumps(vars(self.timed)), device]
        measured = json.loads(self.call(command, 180))
        self.rates["sgemm"] = measured["sgemm"]
        return f"{self.rate_note('torch', self.timed, measured['seconds'])[0]} with PyTorch {measured['version']}", None

    def ratio(self, ours: str, theirs: str, target: float) -> Result:
        name = self.hardware.get("gpu", "")
        for card in (card for card in PEAKS if card in name):
            self.rates.setdefault("peak", PEAKS[card] * 1e12)
        if ours not in self.rates or theirs not in self.rates:
            raise NotRunError("needs both rates")
        ratio = self.rates[ours] / self.rates[theirs]
        verdict = None if self.timed is REHEARSED else ratio >= target
        return f"{ratio:.2f} of {self.rates[theirs] / 1e12:.3g} TFLOP/s; the target is {target}", verdict


def rows_list(bench: Bench) -> list[tuple[str, Callable[[], Result]]]:
    """The slow checks that say least come last, in case time runs out."""

    def layout_rows(name: str, setting: str) -> list[tuple[str, Callable[[], Result]]]:
        return [
            (f"exact, {name}: the CPU's bits", lambda: bench.exact(bench.train_on_two("exact", setting))),
            (f"exact, {name}, NCCL on one GPU", lambda: bench.exact_through_nccl(setting)),
            (f"fast, {name}", lambda: bench.fast(lambda: bench.train_on_two("fast", setting))),
        ]

    return [
        ("Kernels against the reference", bench.kernels),
        ("exact, 1 rank: the CPU's bits", lambda: bench.exact(bench.train("exact"))),
        ("fast, 1 rank", lambda: bench.fast(lambda: bench.train("fast"))),
        (f"{bench.timed.name}: MINX fast", lambda: bench.speed("fast")),
        (f"{bench.timed.name}: MINX exact", lambda: bench.speed("exact")),
        (f"{bench.timed.name}: compiled PyTorch, bf16", bench.peer),
        ("fast against PyTorch", lambda: bench.ratio("fast", "torch", 1.0)),
        ("fast against the card's peak", lambda: bench.ratio("fast", "peak", 0.55)),
        ("exact against cuBLAS in fp32", lambda: bench.ratio("exact", "sgemm", 0.6)),
        ("compute-sanitizer memcheck", lambda: bench.sanitized("memcheck")),
        *(row for name, setting in LAYOUTS.items() for row in layout_rows(name, setting)),
        ("compute-sanitizer racecheck", lambda: bench.sanitized("racecheck")),
        ("compute-sanitizer synccheck", lambda: bench.sanitized("synccheck")),
    ]


def row_run(name: str, measure: Callable[[], Result]) -> str:
    try:
        seen, good = measure()
        verdict = "" if good is None else "ok" if good else "FAILED"
    except NotRunError as reason:
        seen, verdict = str(reason), "not run"
    except RuntimeError as failure:
        seen, verdict = str(failure), "FAILED"
    print(f"{name}: {seen} {verdict}", file=sys.stderr, flush=True)
    return f"| {name} | {seen} | {verdict} |"


def python_libraries() -> str:
    """The folders in which pip keeps NVIDIA's libraries."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else None
    return ":".join(str(folder) for root in roots or [] for folder in sorted(Path(root).glob("*/lib")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=HERE / "../../../bin", help="default: the archive's")
    parser.add_argument(
        "--rehearse", nargs="?", const="cpu", choices=["cpu", "cuda"], help="tiny shapes, on this device"
    )
    parser.add_argument("--only", default="", metavar="PATTERN", help="the rows whose names match")
    arguments = parser.parse_args()
    if not (arguments.programs / "minx-train").exists():
        parser.error(f"there is no minx-train in {arguments.programs}; give --programs")
    os.environ.setdefault("MINX_CUDA_LIBRARIES", python_libraries())
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "text.txt").write_text("".join(random.Random(1).choices("etaoin shrdlu.\n", k=2_000_000)))
        workloads = (REHEARSED, REHEARSED) if arguments.rehearse else (CHECKED, LLAMA_1B)
        bench = Bench(arguments.programs.resolve(), Path(folder), arguments.rehearse or "cuda", *workloads)
        rows = [row_run(name, measure) for name, measure in rows_list(bench) if re.search(arguments.only, name)]
    hardware = bench.hardware
    where = f"{hardware['gpu']}, with {hardware['libraries']}" if "gpu" in hardware else hardware.get("processor", "?")
    print(f"\n{'A rehearsal, which says nothing of GPUs, on' if arguments.rehearse else 'On'} {where}; ", end="")
    print(f"{time.monotonic() - began:.0f} s\n\n| Check | Result | Verdict |\n|---|---|---|", *rows, sep="\n")
    sys.exit(any(row.endswith("FAILED |") for row in rows))


if __name__ == "__main__":
    main()
