"""Runs a random Mixtral in MINX and in eager PyTorch in turn on the same cores, and then in MINX with more experts."""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from commands import CORES, HERE
from serving import CONTEXT, SINGLE_TRIALS, STREAMS, TOKENS, Trial, figures_of, minx_trials
from torch_steps import steps_time
from train import minx_measure
from workloads import Workload


class Mixture(Workload):
    def config(self) -> dict[str, Any]:
        return super().config() | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}


WORKLOAD = Mixture("mixtral", 4096, 512, 1024, 4, 8, batch=4, length=256, warmup_steps=1, timed_steps=3, kv_heads=4)
LARGER = [(32, 2), (32, 8)]
TORCH_FORMS = {"PyTorch, a loop over experts": "eager", "PyTorch, `grouped_mm`": "grouped_mm"}
RATES = ["Prefill (tokens/s)", "Decode, 1 stream (tokens/s)", f"Decode, {STREAMS} streams (tokens/s)"]


def model_save(folder: Path, experts: int, active: int) -> Path:
    torch.manual_seed(1)
    keys = WORKLOAD.config() | {"num_local_experts": experts, "num_experts_per_tok": active}
    classes: Any = transformers
    path = folder / f"{active}-of-{experts}"
    classes.AutoModelForCausalLM.from_config(classes.AutoConfig.for_model(**keys)).save_pretrained(path)
    # The server needs some tokenizer.
    shutil.copytree(HERE.parent / "tests/fixtures/tokenizers/smollm2", path, dirs_exist_ok=True)
    return path


def trials_draw() -> list[list[list[int]]]:
    torch.manual_seed(2)
    return [
        torch.randint(WORKLOAD.vocabulary, (streams, CONTEXT)).tolist() for streams in [1] * SINGLE_TRIALS + [STREAMS]
    ]


def torch_trial(model: Any, prompts: list[list[int]]) -> Trial:
    ids, cache, seconds = torch.tensor(prompts), None, []
    began = time.perf_counter()
    for _ in range(TOKENS):
        outputs = model(ids, cache=cache, logits_to_keep=1)
        ids, cache = outputs.logits.argmax(-1), outputs.cache
        seconds.append(time.perf_counter() - began)
    return [seconds] * len(prompts)


def rates_of(trials: list[Trial]) -> list[float]:
    figures = figures_of(trials)
    return [figures[name] for name in RATES]


def minx_round(programs: Path, folder: Path) -> list[float]:
    rates = rates_of(minx_trials(programs, folder, trials_draw()))
    return [*rates, 1e3 * minx_measure(programs / "minx-train", WORKLOAD).seconds]


def torch_round(folder: Path, form: str) -> list[float]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, experts_implementation=form)
    with torch.inference_mode():
        rates = rates_of([torch_trial(model, prompts) for prompts in trials_draw()])
    model.config.use_cache = False
    steps = steps_time(WORKLOAD, model.train(), WORKLOAD.batch)
    return [*rates, 1e3 * statistics.median(steps[WORKLOAD.warmup_steps :])]


def table_print(heads: list[str], rows: dict[str, list[list[float]]]) -> None:
    print("\n| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")
    for name, rounds in rows.items():
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        print(f"| {name} | " + " | ".join(f"{median:,.0f}" for median in medians[: len(heads) - 1]) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(CORES)
    peers: dict[str, list[list[float]]] = {name: [] for name in ["MINX", *TORCH_FORMS]}
    sizes = {"2 of 8": peers["MINX"]}
    with tempfile.TemporaryDirectory() as name:
        folder, *larger = (model_save(Path(name), *size) for size in [(8, 2), *LARGER])
        for number in range(arguments.rounds):
            print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
            for (experts, active), path in zip(LARGER, larger, strict=True):
                rates = rates_of(minx_trials(arguments.programs, path, trials_draw()))
                sizes.setdefault(f"{active} of {experts}", []).append(rates)
            peers["MINX"].append(minx_round(arguments.programs, folder))
            for peer, form in TORCH_FORMS.items():
                peers[peer].append(torch_round(folder, form))
    print(f"\nIn f32, on {CORES} cores")
    table_print(["2 of 8 experts", *RATES, "Training step (ms)"], peers)
    table_print(["Experts in MINX", *RATES], sizes)


if __name__ == "__main__":
    main()
