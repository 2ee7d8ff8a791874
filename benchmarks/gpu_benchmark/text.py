"""Rows that train on real text: small models on two ranks, which are then served, and GPT-2 124M."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from workloads import Workload

from .bench import CPU_OPTIONS, Bench, Run
from .processes import Scope
from .report import Result, verdict_of
from .runner import Row
from .server import serving

GPT2_RECIPE = Path(__file__).resolve().parents[2] / "recipes/gpt2-124m.yaml"
PROMPT = "The "
SAMPLING = {"seed": 7, "temperature": 0.8, "top_p": 0.95}
# The mean relative distance of fast's losses from exact's, and the distance of a served log-probability.
# A router amplifies roundings: a learning rate that is 1% higher moves the MoE's losses by 0.5% on average.
LOSS_TOLERANCE, LOGPROB_TOLERANCE = 0.02, 0.1


@dataclass
class SmallModel:
    bench: Bench
    model: Workload

    def __post_init__(self) -> None:
        self.tokens = self.model.length // 2
        self.on_cpu = self.bench.share(self.model.name.replace(" ", "-"), self.reference_make)

    def train(self, scope: Scope, numerics: str, *options: str, ranks: int = 1) -> Run:
        rate = f"--set=curriculum.0.learning_rate={{peak: 2e-3, warmup_steps: {self.model.steps // 5}}}"
        return self.bench.train(scope, self.model, numerics, rate, *options, ranks=ranks)

    def generate_on_cpu(self, scope: Scope, run: Run, *options: str) -> Any:
        arguments = [run.folder, f"--prompt={PROMPT}", "--ignore-eos", *options, *CPU_OPTIONS]
        return scope.ask(self.bench.command("minx-generate", *arguments))

    def reference_make(self, scope: Scope) -> tuple[Run, list[int]]:
        run = self.train(scope, "exact", *CPU_OPTIONS)
        sampling = [f"--{name.replace('_', '-')}={value}" for name, value in SAMPLING.items()]
        return run, self.generate_on_cpu(scope, run, f"--max-tokens={self.tokens}", *sampling)["ids"]

    def replies_fetch(self, scope: Scope, run: Run, numerics: str, tensor: int) -> tuple[Any, float]:
        """A sampled reply, and the log-probability of the likeliest first token."""
        limits = [f"--max-context={self.model.length}", "--max-sequences=2", f"--tensor={tensor}"]
        with serving(self.bench, scope, run.folder, f"--numerics={numerics}", *limits, ranks=tensor) as server:
            sampled = server.complete(prompt=PROMPT, max_tokens=self.tokens, **SAMPLING)["choices"][0]
            greedy = server.complete(prompt=PROMPT, max_tokens=1, temperature=0, logprobs=0)["choices"][0]
        return sampled, greedy["logprobs"]["token_logprobs"][0]

    def exact(self, tensor: int, scope: Scope) -> Iterator[Result]:
        run = self.train(scope, "exact", f"--set=parallel.tensor={tensor}", ranks=2)
        reference, ids = self.on_cpu.get()
        seen = run.summary["fingerprint"] + run.through
        yield Result(seen, verdict_of(run.has_bits_of(reference)), "the CPU's bits")
        reply, _ = self.replies_fetch(scope, run, "exact", tensor)
        data = {"ids": reply["token_ids"], "cpu_ids": ids}
        yield Result(ascii(reply["text"]), verdict_of(reply["token_ids"] == ids), "serves the CPU's tokens", data)

    def fast(self, tensor: int, scope: Scope) -> Iterator[Result]:
        self.bench.needs_gpu()
        run = self.train(scope, "fast", f"--set=parallel.tensor={tensor}", ranks=2)
        reference, losses = self.on_cpu.get()[0], run.column("loss")
        error = statistics.mean(run.loss_errors(reference))
        seen = f"loss {losses[0]:.3f} to {losses[-1]:.3f}, on average within {error:.1e} of exact{run.through}"
        data = {"loss": losses, "cpu_loss": reference.column("loss")}
        yield Result(seen, verdict_of(error < LOSS_TOLERANCE and losses[-1] < losses[0]), "follows exact", data)
        reply, logprob = self.replies_fetch(scope, run, "fast", tensor)
        distance = abs(logprob - self.generate_on_cpu(scope, run, "--max-tokens=1")["logprobs"][0])
        good = distance < LOGPROB_TOLERANCE and len(reply["token_ids"]) == self.tokens
        seen = f"{reply['text']!a}; a log-probability within {distance:.1e} of the CPU's"
        yield Result(seen, verdict_of(good), "is served")

    def rows(self) -> list[Row]:
        return [
            Row(f"Text, {self.model.name}, {layout}, {numerics}", partial(measure, tensor), 90, needs=(self.on_cpu,))
            for layout, tensor in (("tensor 2", 2), ("data 2", 1))
            for numerics, measure in (("fast", self.fast), ("exact", self.exact))
        ]


def entropy_of(counts: Counter[Any]) -> float:
    total = counts.total()
    return -sum(count / total * math.log(count / total) for count in counts.values())


def gpt2_train(bench: Bench, scope: Scope) -> Result:
    """On bytes, since GPT-2's tokenizer is a download. It must beat the bytes' frequencies by a tenth."""
    steps, output = bench.sizes.gpt2_steps, scope.path("run")
    settings = [
        f"output={output}",
        "hardware=null",
        f"numerics={bench.numerics}",
        "tokenizer=bytes",
        f"data.sources.web.path={bench.text}",
        "data.sources.web.validation=0.1",
        "curriculum.0.tokens=null",
        f"curriculum.0.steps={steps}",
        f"curriculum.0.learning_rate.warmup_steps={steps // 8}",
        f"eval.every={steps // 4}",
        "eval.max_sequences=32",
        *bench.sizes.gpt2_settings,
    ]
    run = Run(scope.ask(bench.command("minx-train", GPT2_RECIPE, *(f"--set={line}" for line in settings))), output)
    held_out = [step["val_loss"] for step in run.steps if step.get("val_loss") is not None]
    with bench.text.open("rb") as file:
        sample = file.read(1 << 20)
    unigram = entropy_of(Counter(sample))
    bigram = entropy_of(Counter(pairwise(sample))) - unigram
    losses = run.column("loss")
    rate = run.steps[-1]["tokens"] / statistics.median(run.column("seconds"))
    seen = (
        f"loss {losses[0]:.2f} to {losses[-1]:.2f} in {steps} steps, held out {min(held_out):.2f}; "
        f"the text's bytes alone give {unigram:.2f}, and their pairs {bigram:.2f}; {rate:,.0f} tokens/s"
    )
    good = min(held_out) < (losses[0] if bench.rehearsal else 0.9 * unigram) and not run.summary.get("diverged_steps")
    return Result(seen, verdict_of(good), data={"loss": losses, "val_loss": held_out})
