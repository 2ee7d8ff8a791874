#!/usr/bin/env python3
"""Counts what full-size steps of training and decoding ask of CUDA, cuBLASLt and NCCL."""

import argparse
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import budgets
from binaries import launch_bounds
from counts import Trace, bounds_faults, counts_of, details_print, trace_read

PROJECT = Path(__file__).resolve().parents[2]
# More ranks than cores, with all traffic inside the machine.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMP_WAIT_POLICY": "passive",
}


@dataclass
class Scenario:
    ranks: int
    command: str
    arguments: list[str]


def training(recipe: str, batch: int, length: int, micro_batch: int, **layout: int | str) -> Scenario:
    """No choice is left to the planner, so that a change of its mind does not move the counts."""
    parallel = {"data": 1, "tensor": 1, "pipeline": 1, "context": 1, "shard": "optimizer", "recompute": "none"}
    parallel |= {"replicate": 1, "expert": 1, "sequence": "false", "micro_batch": micro_batch, **layout}
    keys = {f"parallel.{key}": value for key, value in parallel.items()}
    keys |= {"curriculum.0.batch_size": batch, "curriculum.0.sequence_length": length, "numerics": "fast"}
    ranks = math.prod(int(layout.get(axis, 1)) for axis in ("data", "tensor", "context"))
    return Scenario(ranks, "train", [recipe, *(f"--set={key}={value}" for key, value in keys.items())])


def lora_training(objective: str, batch: int, length: int, micro_batch: int, **layout: int | str) -> Scenario:
    scenario = training("recipes/llama-8b-lora.yaml", batch, length, micro_batch, **layout)
    scenario.arguments.append(f"--set=curriculum.0.objective={{name: {objective}}}")
    return scenario


def decoding(*options: str, model: str = "llama-8b", tensor: int = 1) -> Scenario:
    folder = f"tests/recorder/models/{model}"
    return Scenario(tensor, "decode", [folder, "--numerics=fast", f"--tensor={tensor}", *options])


SCENARIOS = {
    "train-1b": training("recipes/llama-1b.yaml", batch=4, length=2048, micro_batch=4),
    "train-8b-shard-full": training(
        "recipes/llama-8b.yaml", batch=32, length=8192, micro_batch=1, data=8, shard="full"
    ),
    "train-8b-tensor-8": training("recipes/llama-8b.yaml", batch=1, length=8192, micro_batch=1, tensor=8),
    "train-8b-sequence-8": training(
        "recipes/llama-8b.yaml", batch=1, length=8192, micro_batch=1, tensor=8, sequence="true"
    ),
    "train-8b-replicate-2": training(
        "recipes/llama-8b.yaml",
        batch=32,
        length=8192,
        micro_batch=1,
        data=8,
        replicate=2,
        shard="full",
        recompute="selective",
    ),
    "train-1b-context-7": training(
        "recipes/llama-1b.yaml", batch=1, length=2**20, micro_batch=1, context=7, recompute="full"
    ),
    "train-context-8-all-gather": training(
        "tests/recorder/models/few-heads.yaml", batch=1, length=2**20, micro_batch=1, context=8, recompute="selective"
    ),
    "train-gpt2-data-8": training("recipes/gpt2-124m.yaml", batch=512, length=1024, micro_batch=64, data=8),
    "train-moe": training("tests/recorder/models/moe.yaml", batch=2, length=4096, micro_batch=2),
    "lora-8b": lora_training("sft", batch=1, length=4096, micro_batch=1),
    "lora-8b-dpo-shard-full": lora_training("dpo", batch=4, length=2048, micro_batch=1, data=8, shard="full"),
    "lora-8b-grpo": lora_training("grpo, max_tokens: 4, reward: {match: exact}", batch=2, length=512, micro_batch=16),
    "decode-8b": decoding(),
    "decode-8b-64-streams": decoding("--streams=64", "--top-p=0.9"),
    "decode-8b-tensor-8": decoding(tensor=8),
    "decode-8b-int8": decoding("--container=int8"),
    "decode-8b-fp8": decoding("--container=fp8"),
    # All passes of a rank that never downloads, until it has uploaded more than the pinned buffer holds.
    "decode-follower": decoding("--streams=256", "--context=4096", "--rank=1", model="small", tensor=2),
}


def scenario_record(name: str, folder: Path) -> Trace:
    """`folder` holds the driver, the module and the stand-ins."""
    scenario = SCENARIOS[name]
    trace = folder / f"{name}.jsonl"
    launcher = ["mpirun", "-n", str(scenario.ranks)] if scenario.ranks > 1 else []
    command = [*launcher, str(folder / "recorder-driver"), scenario.command, str(trace), *scenario.arguments]
    libraries = {"MINX_CUDA_MODULE": str(folder / "recorded-cuda.so"), "MINX_CUDA_LIBRARIES": str(folder)}
    done = subprocess.run(
        [*command, "--device=cuda", "--collectives=nccl", "--timeout=60"],
        cwd=PROJECT,
        env=os.environ | MPI_SETTINGS | libraries,
        stdin=subprocess.DEVNULL,
    )
    if done.returncode:
        sys.exit(f"FAILED: {name} ended with status {done.returncode}")
    return trace_read(trace)


def counts_print(name: str, trace: Trace, counts: budgets.Counts, budget: budgets.Counts) -> None:
    facts = [f"{key} {trace.facts[key]}" for key in ("micro_batches", "streams", "rank") if key in trace.facts]
    rows = [(f"  {key}", count, budget.get(key, 0)) for key, count in counts.items() if count or key in budget]
    budgets.table_print([(f"{name} ({', '.join(facts)})".ljust(40), "Count".rjust(15), "Budget".rjust(15)), *rows])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"of {', '.join(SCENARIOS)}; by default all")
    parser.add_argument("--build", type=Path, default=PROJECT / "build/release", help="where recorder-driver is built")
    parser.add_argument("--details", action="store_true", help="list each kernel, GEMM, copy and NCCL call too")
    parser.add_argument("--write", action="store_true", help="set the budgets from the counts")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()}")
    if options.scenarios and options.write:
        parser.error("--write needs all scenarios")
    folder = options.build.resolve() / "recorder"
    traces = {name: scenario_record(name, folder) for name in options.scenarios or SCENARIOS}
    measured = {name: counts_of(trace) for name, trace in traces.items()}
    if options.write:
        budgets.store("steps", measured)
    allowed = {
        name: budget for name, budget in budgets.load()["steps"].items() if name in traces or not options.scenarios
    }
    for name, trace in traces.items():
        counts_print(name, trace, measured[name], allowed.get(name, {}))
        # A follower's trace has hundreds of passes, each with shapes of its own.
        if options.details and "rank" not in trace.facts:
            details_print(trace)
    bounds = launch_bounds(folder / "recorded-cuda.so")
    refused = [f"{name}: {fault}" for name, trace in traces.items() for fault in bounds_faults(trace, bounds)]
    return budgets.verdict(refused + budgets.faults(measured, allowed))


if __name__ == "__main__":
    sys.exit(main())
