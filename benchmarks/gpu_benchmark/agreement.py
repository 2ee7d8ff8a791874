"""Rows that train a few steps on each layout: exact against the CPU's bits, and fast against exact and itself."""

from dataclasses import dataclass
from functools import partial

from .bench import CPU_OPTIONS, Bench, Run
from .processes import Scope
from .report import Result, verdict_of
from .runner import NotRunError, Row, Shared

LAYOUTS = {
    "1 rank": None,
    "data 2": "parallel.shard=optimizer",
    "data 2, shard full": "parallel.shard=full",
    "tensor 2": "parallel.tensor=2",
    "pipeline 2": "parallel.pipeline=2",
}


@dataclass
class Agreement:
    bench: Bench

    def __post_init__(self) -> None:
        self.on_cpu: Shared[Run] = self.bench.share(
            "cpu-run", lambda scope: self.bench.train(scope, self.bench.sizes.checked, "exact", *CPU_OPTIONS)
        )

    def train(self, scope: Scope, numerics: str, layout: str, forces_nccl: bool) -> Run:
        bench, setting = self.bench, LAYOUTS[layout]
        if forces_nccl or numerics == "fast":
            bench.needs_gpu()
        if forces_nccl and bench.gpus > 1:
            raise NotRunError("two GPUs were used")
        options = [f"--set={setting}"] if setting else []
        ranks = 2 if setting else 1
        return bench.train(scope, bench.sizes.checked, numerics, *options, ranks=ranks, forces_nccl=forces_nccl)

    def exact(self, layout: str, forces_nccl: bool, scope: Scope) -> Result:
        run = self.train(scope, "exact", layout, forces_nccl)
        losses = {"loss": run.column("loss"), "cpu_loss": self.on_cpu.get().column("loss")}
        same = run.has_bits_of(self.on_cpu.get())
        return Result(run.summary["fingerprint"] + run.through, verdict_of(same), data=losses)

    def fast(self, layout: str, forces_nccl: bool, scope: Scope) -> Result:
        first, second = (self.train(scope, "fast", layout, forces_nccl) for _ in range(2))
        error = max(first.loss_errors(self.on_cpu.get()))
        repeats = first.has_bits_of(second)
        seen = f"loss within {error:.1e} of exact; {'repeats' if repeats else 'does not repeat'}{first.through}"
        return Result(seen, verdict_of(repeats and error < 2**-8), data={"loss": first.column("loss")})

    def rows(self, layout: str, forces_nccl: bool = False) -> list[Row]:
        name = f"{layout}, NCCL on one GPU" if forces_nccl else layout
        exact_name = f"exact, {name}" if forces_nccl else f"exact, {name}: the CPU's bits"
        return [
            Row(exact_name, partial(self.exact, layout, forces_nccl), 60, needs=(self.on_cpu,)),
            Row(f"fast, {name}", partial(self.fast, layout, forces_nccl), 80, needs=(self.on_cpu,)),
        ]
