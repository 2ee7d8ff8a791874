"""Takes GRPO steps in MINX and in TRL's GRPOTrainer in turn, on the same cores, model, prompts, group size and limit of
tokens, in full and through LoRA, and compares the medians of some rounds. TRL runs in fp32 and in bf16."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from commands import CORES, HERE, command_run

RANK, ALPHA = 16, 32
# So low that both programs go on sampling from nearly the same model.
RATE = 1e-7


@dataclass
class Step:
    """Means over all steps but the first, which warms up."""

    seconds: float
    generated_tokens: float


def minx_measure(arguments: argparse.Namespace, prompts: Path, with_lora: bool) -> Step:
    objective = {"name": "grpo", "group_size": arguments.group_size, "max_tokens": arguments.max_tokens}
    stage = {
        "objective": objective | {"reward": {"match": "contains"}},
        "steps": arguments.steps + 1,
        "batch_size": arguments.prompts,
        "sequence_length": max(256, 32 + arguments.max_tokens),
        "learning_rate": RATE,
    }
    with tempfile.TemporaryDirectory() as folder:
        recipe = {
            "output": f"{folder}/run",
            "model": {"from": arguments.model, "lora": {"rank": RANK, "alpha": ALPHA} if with_lora else None},
            "data": {"sources": {"sums": {"path": str(prompts), "validation": 0}}},
            "curriculum": [stage],
        }
        Path(folder, "recipe.yaml").write_text(json.dumps(recipe))
        command_run([str(arguments.programs / "minx-train"), f"{folder}/recipe.yaml", "--device=cpu", "--json"], CORES)
        lines = [json.loads(line) for line in Path(folder, "run/metrics.jsonl").read_text().splitlines()[1:]]
    return Step(*(statistics.mean(line[key] for line in lines) for key in ("seconds", "counted_tokens")))


class StepTimer(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        self.ends.append(time.perf_counter())


def answers_reward(completions: list[Any], answer: list[int], **_: object) -> list[float]:
    return [float(str(wanted) in reply[0]["content"]) for reply, wanted in zip(completions, answer, strict=True)]


def trl_measure(arguments: argparse.Namespace, prompts: Path, with_lora: bool, dtype: str) -> Step:
    samples = arguments.prompts * arguments.group_size
    timer = StepTimer()
    with tempfile.TemporaryDirectory() as folder:
        config = trl.GRPOConfig(
            folder,
            model_init_kwargs={"dtype": dtype},
            num_generations=arguments.group_size,
            per_device_train_batch_size=samples,
            max_completion_length=arguments.max_tokens,
            max_steps=arguments.steps + 1,
            learning_rate=RATE,
            use_cpu=True,
            bf16=dtype == "bfloat16",
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = trl.GRPOTrainer(
            arguments.model,
            answers_reward,
            config,
            train_dataset=datasets.Dataset.from_list([json.loads(line) for line in prompts.read_text().splitlines()]),
            peft_config=peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear") if with_lora else None,
            callbacks=[timer],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    lengths = [line["completions/mean_length"] for line in trainer.state.log_history[1 : arguments.steps + 1]]
    return Step((timer.ends[-1] - timer.ends[0]) / arguments.steps, samples * statistics.mean(lengths))


def tuning_compare(arguments: argparse.Namespace, prompts: Path, with_lora: bool) -> None:
    rounds: dict[str, list[Step]] = {"MINX": []} | {f"TRL, {dtype}": [] for dtype in arguments.dtypes}
    for _ in range(arguments.rounds):
        rounds["MINX"].append(minx_measure(arguments, prompts, with_lora))
        for dtype in arguments.dtypes:
            rounds[f"TRL, {dtype}"].append(trl_measure(arguments, prompts, with_lora, dtype))
    ours = statistics.median(step.seconds for step in rounds["MINX"])
    for program, steps in rounds.items():
        seconds = statistics.median(step.seconds for step in steps)
        tokens = statistics.mean(step.generated_tokens for step in steps)
        tuning = "LoRA" if with_lora else "Full"
        print(f"| {tuning} | {program} | {seconds:.2f} | {tokens:.0f} | {seconds / ours:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=2, help="in each step")
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--steps", type=int, default=3, help="that are timed, after one that is not")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tunings", nargs="+", choices=["full", "lora"], default=["full", "lora"])
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"])
    arguments = parser.parse_args()
    torch.set_num_threads(CORES)
    transformers.logging.disable_progress_bar()
    sums = subprocess.run(["sh", HERE.parent / "recipes/sums.sh"], capture_output=True, text=True, check=True).stdout
    print("| Tuning | Program | Seconds for a step | Tokens generated in it | Time, as a multiple of MINX's |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        # Every step of both programs takes all of these, however it shuffles them.
        prompts = Path(folder, "prompts.jsonl")
        prompts.write_text("".join(sums.splitlines(keepends=True)[: arguments.prompts]))
        for tuning in arguments.tunings:
            tuning_compare(arguments, prompts, tuning == "lora")


if __name__ == "__main__":
    main()
