"""Rows that time decoding through the server, against the memory's bandwidth."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

from .bench import Bench
from .processes import Scope
from .random_model import model_write
from .report import Result, verdict_of
from .runner import Row
from .server import Server, serving

TARGET = 0.7
BF16_BYTES = 2


@dataclass
class Decoding:
    bench: Bench

    def __post_init__(self) -> None:
        self.model = self.bench.sizes.decoded
        self.folder = self.bench.share("random-model", lambda scope: model_write(self.model, scope.folder))

    def seconds_of(self, server: Server, prompts: list[list[int]], tokens: int, **sampling: float) -> float:
        began = time.perf_counter()
        reply = server.complete(prompt=prompts, max_tokens=tokens, seed=1, **({"temperature": 0} | sampling))
        seconds = time.perf_counter() - began
        if reply["usage"]["completion_tokens"] != len(prompts) * tokens:
            raise RuntimeError(f"the reply has {reply['usage']['completion_tokens']} tokens")
        return seconds

    def pass_time(self, server: Server, prompts: list[list[int]], ranks: int, **sampling: float) -> Result:
        """The prompts are in the KV cache but for their last token, so every pass of the request is one of decoding."""
        model, streams = self.model, len(prompts)
        seconds = self.seconds_of(server, prompts, model.timed_steps, **sampling) / model.timed_steps
        cached = streams * (model.length + model.timed_steps / 2) * model.layers * 2 * model.kv_width
        rate = BF16_BYTES * (model.active_weights() + cached) / seconds / ranks
        result = Result(
            f"{seconds * 1e3:.2f} ms a pass, {streams / seconds:,.0f} tokens/s, {rate / 1e9:,.0f} GB/s",
            part=("1 stream" if streams == 1 else f"{streams} streams") + (", top-p" if sampling else ""),
            data={"seconds": seconds, "bytes_per_second": rate, "ranks": ranks},
        )
        if "bandwidth" in self.bench.rates:
            share = result.data["share"] = rate / self.bench.rates["bandwidth"]
            result.seen += f", {share:.1%} of the memory's bandwidth"
            if streams == ranks == 1 and not self.bench.rehearsal:
                result.seen += f"; the target is {TARGET:.0%}"
                result.verdict = verdict_of(share >= TARGET)
        return result

    def measure(self, scope: Scope, ranks: int = 1) -> Iterator[Result]:
        model, draw = self.model, random.Random(1)
        prompts = [draw.choices(range(model.vocabulary), k=model.length) for _ in range(model.batch)]
        context = model.length + model.timed_steps
        limits = [f"--max-context={context}", f"--max-sequences={model.batch}", f"--tensor={ranks}"]
        with serving(
            self.bench, scope, self.folder.get(), f"--numerics={self.bench.numerics}", *limits, ranks=ranks
        ) as server:
            self.seconds_of(server, prompts[:1], 4)
            yield self.pass_time(server, prompts[:1], ranks)
            rate = (model.batch - 1) * model.length / self.seconds_of(server, prompts[1:], 1)
            yield Result(f"{rate:,.0f} tokens/s", part="prefill", data={"tokens_per_second": rate})
            self.seconds_of(server, prompts, 4)
            yield self.pass_time(server, prompts, ranks)
            yield self.pass_time(server, prompts, ranks, temperature=1, top_p=0.9)

    def row(self) -> Row:
        return Row(f"{self.model.name}: decoding", self.measure, 120, alone=True, needs=(self.folder,))

    def row_on_all_gpus(self) -> Row:
        name = f"{self.model.name}: decoding on all GPUs"
        return Row(name, lambda scope: self.measure(scope, self.bench.all_ranks()), 90, True, (self.folder,))
