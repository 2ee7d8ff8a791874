"""Runs t5-small in MINX and in eager PyTorch in turn on the same cores, and compares the medians of some rounds."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from commands import CORES, Server, minx_serving
from torch_steps import optimizer_create
from train import minx_measure
from workloads import Workload

MODEL = "google-t5/t5-small"
PROMPT, REPLY = 128, 48
STREAMS = 8


class Pairs(Workload):
    """Each pair fills a row, so that neither program gains by packing or loses by padding."""

    def recipe(self, text: Path, output: Path) -> dict[str, Any]:
        letters = "".join(text.read_text().split())
        pairs = [
            {"prompt": letters[at : at + PROMPT - 1], "completion": letters[at : at + self.length - 1]}
            for at in range(self.batch * self.steps)
        ]
        path = output.with_name("pairs.jsonl")
        path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
        recipe: dict[str, Any] = super().recipe(path, output) | {"model": {"from": MODEL}, "tokenizer": "bytes"}
        recipe["curriculum"][0]["encoder_length"] = PROMPT
        return recipe


TRAINING = Pairs("t5-small", 32128, 512, 2048, 6, 8, batch=4, length=REPLY, warmup_steps=1, timed_steps=3)


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def ids_draw(sequences: int, length: int) -> torch.Tensor:
    return torch.randint(3, 32000, (sequences, length))


def replies_time(answer: Callable[[torch.Tensor], object]) -> list[float]:
    """One prompt, and then several at once. The first run warms up."""
    singles = [seconds_of(partial(answer, ids_draw(1, PROMPT))) for _ in range(4)]
    return [statistics.median(singles[1:]), seconds_of(partial(answer, ids_draw(STREAMS, PROMPT)))]


def minx_answer(server: Server, prompts: torch.Tensor) -> None:
    body = {"prompt": prompts.tolist(), "max_tokens": REPLY, "temperature": 0, "ignore_eos": True}
    answer = server.ask("/v1/completions", body)
    if answer.get("usage", {}).get("completion_tokens") != REPLY * len(prompts):
        raise SystemExit(f"minx-serve answered {answer}")


def minx_round(programs: Path) -> list[float]:
    with minx_serving(programs, MODEL) as server:
        replies = replies_time(partial(minx_answer, server))
    return [*replies, minx_measure(programs / "minx-train", TRAINING).seconds]


def torch_step(model: Any, optimizer: torch.optim.Optimizer) -> None:
    prompts, labels = ids_draw(TRAINING.batch, PROMPT), ids_draw(TRAINING.batch, REPLY)
    model(prompts, labels=labels, use_cache=False).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


def torch_round() -> list[float]:
    model: Any = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype=torch.float32)
    with torch.inference_mode():
        replies = replies_time(partial(model.generate, max_new_tokens=REPLY, min_new_tokens=REPLY, do_sample=False))
    optimizer = optimizer_create(model.train())
    steps = [seconds_of(partial(torch_step, model, optimizer)) for _ in range(TRAINING.steps)]
    return [*replies, statistics.median(steps[TRAINING.warmup_steps :])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(CORES)
    ours, theirs = [], []
    for number in range(arguments.rounds):
        print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
        ours.append(minx_round(arguments.programs))
        theirs.append(torch_round())
    print(f"\n{MODEL} in f32, on {CORES} cores, with prompts of {PROMPT} tokens and replies of {REPLY}\n")
    print("| Task | MINX (ms) | PyTorch eager (ms) | MINX is faster by |\n|---|---|---|---|")
    for index, task in enumerate(["One reply", f"{STREAMS} replies at once", f"A step on {TRAINING.batch} pairs"]):
        minx, eager = (statistics.median(seconds[index] for seconds in rounds) for rounds in (ours, theirs))
        print(f"| {task} | {minx * 1e3:,.0f} | {eager * 1e3:,.0f} | {eager / minx:.2f}x |")


if __name__ == "__main__":
    main()
