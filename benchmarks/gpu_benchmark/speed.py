"""Rows that time training, in MINX and in PyTorch."""

import importlib.util
import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from workloads import Workload

from .bench import Bench
from .processes import Scope, json_lines
from .report import NO_TARGET, Result, verdict_of
from .runner import NotRunError

TORCH_SCRIPT = Path(__file__).resolve().parent.parent / "torch_gpu.py"


def rate_note(bench: Bench, key: str, workload: Workload, seconds: list[float], ranks: int = 1) -> Result:
    step = statistics.median(seconds[workload.warmup_steps :])
    rate = bench.rates[key] = workload.model_flops() / step / ranks
    tokens = workload.batch * workload.length / step
    mfu = f", {rate / bench.rates['peak']:.1%} MFU" if "peak" in bench.rates else ""
    seen = f"{tokens:,.0f} tokens/s, {rate / 1e12:.3g} TFLOP/s{f' on each of {ranks}' if ranks > 1 else ''}{mfu}"
    return Result(seen, data={"seconds": seconds, "tokens_per_second": tokens, "flops_per_second": rate})


def training_time(bench: Bench, key: str, workload: Workload, numerics: str, scope: Scope, ranks: int = 1) -> Result:
    """The run is ended before its last step, which spares writing a checkpoint."""
    if numerics == "fast":
        bench.needs_gpu()
    recipe, run = bench.recipe_write(scope, replace(workload, timed_steps=100_000), numerics)
    metrics = run / "metrics.jsonl"
    with scope.start(bench.command("minx-train", recipe, ranks=ranks)) as process:
        scope.wait(process, lambda: len(json_lines(metrics)) >= workload.steps)
        steps = json_lines(metrics)[: workload.steps]
    if len(steps) < workload.steps:
        raise process.failure()
    if any(step.get("diverged") or step["loss"] is None for step in steps):
        raise RuntimeError("a step diverged")
    result = rate_note(bench, key, workload, [step["seconds"] for step in steps], ranks)
    result.data |= {
        "loss": [step["loss"] for step in steps],
        "messages": process.err.read_text(errors="replace")[:1000],
    }
    return result


def all_gpus_time(bench: Bench, scope: Scope) -> Result:
    ranks, timed = bench.all_ranks(), bench.sizes.timed
    return training_time(bench, "all", replace(timed, batch=timed.batch * ranks), "fast", scope, ranks)


def torch_run(bench: Bench, workload: Workload, scope: Scope) -> Any:
    if not all(importlib.util.find_spec(name) for name in ("torch", "transformers")):
        raise NotRunError("needs PyTorch and transformers")
    caches = [f"{name}={bench.folder / name}" for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")]
    device = "cpu" if bench.rehearsal else "cuda"
    return scope.ask(["env", *caches, sys.executable, TORCH_SCRIPT, json.dumps(vars(workload)), device])


def torch_compile(bench: Bench, scope: Scope) -> Result:
    """Compiling is work for the CPU, so it goes on beside the checks, and leaves its caches for the timed run."""
    measured = torch_run(bench, replace(bench.sizes.timed, warmup_steps=0, timed_steps=1), scope)
    return Result(f"the first step took {measured['seconds'][0]:.0f} s", minor=True)


def torch_time(bench: Bench, scope: Scope) -> Result:
    measured = torch_run(bench, bench.sizes.timed, scope)
    bench.rates["sgemm"] = measured["sgemm"]
    result = rate_note(bench, "torch", bench.sizes.timed, measured["seconds"])
    return replace(result, seen=f"{result.seen}, with PyTorch {measured['version']}")


def rates_compare(bench: Bench, ours: str, theirs: str, target: float, scope: Scope) -> Result:
    if ours not in bench.rates or theirs not in bench.rates:
        raise NotRunError("needs both rates")
    ratio = bench.rates[ours] / bench.rates[theirs]
    seen = f"{ratio:.3f} of {bench.rates[theirs] / 1e12:.3g} TFLOP/s; the target is {target}"
    return Result(seen, NO_TARGET if bench.rehearsal else verdict_of(ratio >= target), data={"ratio": ratio})
