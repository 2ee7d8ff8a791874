"""Trains a LoRA adapter in MINX and in PEFT in turn, on the same cores, batches and micro-batches.

Neither uses activation checkpointing. It compares the medians of some rounds.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from commands import CORES, HERE, Usage, command_measure
from workloads import BETAS, LEARNING_RATE, WEIGHT_DECAY

WARMUP_STEPS = 2
PEFT_MODES = ["fp32", "fp32 compiled", "bf16", "bf16 compiled"]


@dataclass
class Round:
    step_seconds: float
    peak_bytes: int
    first_loss: float  # the base's, so it shows that both programs compute the same


def round_of(usage: Usage, steps: list[dict[str, float]]) -> Round:
    seconds = statistics.median(step["seconds"] for step in steps[WARMUP_STEPS:])
    return Round(seconds, usage.peak_bytes, steps[0]["loss"])


def inputs_write(folder: Path, arguments: argparse.Namespace) -> None:
    """MINX's recipe, and its batches as PEFT's job."""
    lora = {"rank": arguments.rank, "alpha": 2 * arguments.rank, "targets": "all-linear"}
    steps = WARMUP_STEPS + arguments.steps
    stage = {"steps": steps, "sequence_length": arguments.length, "batch_size": arguments.batch}
    recipe = {
        "model": {"from": arguments.model, "lora": lora},
        "data": {"sources": {"text": {"path": str(HERE.parent / "LICENSE")}}},
        "curriculum": [stage | {"learning_rate": LEARNING_RATE}],
        "optimizer": {"betas": BETAS, "weight_decay": WEIGHT_DECAY, "clip_norm": 1.0},
        "parallel": {"micro_batch": arguments.micro_batch, "recompute": "none"},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    batch_command = [arguments.programs / "minx-data", "batch", folder / "recipe.yaml", "--step"]
    batches = [command_measure(*batch_command, step + 1).result for step in range(steps)]
    job = {"model": arguments.model, "lora": lora, "micro_batch": arguments.micro_batch, "batches": batches}
    (folder / "job.json").write_text(json.dumps(job))


def minx_round(programs: Path, folder: Path) -> Round:
    with tempfile.TemporaryDirectory() as name:
        run = Path(name) / "run"
        usage = command_measure(programs / "minx-train", folder / "recipe.yaml", "--device=cpu", f"--set=output={run}")
        return round_of(usage, [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()])


def peft_round(folder: Path, mode: str) -> Round:
    usage = command_measure(sys.executable, HERE / "peft_steps.py", folder / "job.json", mode)
    return round_of(usage, usage.result)


def report(arguments: argparse.Namespace, rounds: dict[str, list[Round]]) -> None:
    seconds = {name: statistics.median(r.step_seconds for r in runs) for name, runs in rounds.items()}
    peaks = {name: statistics.median(r.peak_bytes for r in runs) for name, runs in rounds.items()}
    print(
        f"\n{arguments.model}, rank {arguments.rank} on all linear modules, {arguments.batch} x {arguments.length} "
        f"tokens in micro-batches of {arguments.micro_batch}, on {CORES} cores\n"
    )
    print("| Run | Tokens/s | Peak MiB | First loss | MINX's speed | MINX's memory |\n|---|---|---|---|---|---|")
    for name, runs in rounds.items():
        print(
            f"| {name} | {arguments.batch * arguments.length / seconds[name]:,.0f} | {peaks[name] / 2**20:,.0f} "
            f"| {runs[0].first_loss:.4f} | {seconds[name] / seconds['MINX']:.2f}x "
            f"| {peaks['MINX'] / peaks[name]:.2f}x |"
        )


def arguments_parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--micro-batch", type=int, default=1)
    parser.add_argument("--steps", type=int, default=3, help="the timed ones")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mode", choices=PEFT_MODES, action="append", help="PEFT's; default: all")
    return parser.parse_args()


def main() -> None:
    arguments = arguments_parse()
    rounds: dict[str, list[Round]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs_write(folder, arguments)
        for number in range(arguments.rounds):
            print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
            rounds.setdefault("MINX", []).append(minx_round(arguments.programs, folder))
            for mode in arguments.mode or PEFT_MODES:
                rounds.setdefault(f"PEFT {mode}", []).append(peft_round(folder, mode))
    report(arguments, rounds)


if __name__ == "__main__":
    main()
