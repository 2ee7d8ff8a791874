"""All rows, with those that say most first, in case time runs out.

Checks share the GPU, several at a time. A row that takes times waits until it has the GPU alone, so the two kinds come
in stretches, and a stretch of checks starts with its longest.
"""

from dataclasses import replace
from functools import partial

from workloads import Workload

from .agreement import LAYOUTS, Agreement
from .audits import cublas_probe, kernels_check, kernels_time, mma_probe
from .bench import Bench
from .decoding import Decoding
from .runner import Row
from .sanitizers import kernels_sanitize, models_sanitize
from .speed import all_gpus_time, rates_compare, torch_compile, torch_time, training_time
from .text import SmallModel, gpt2_train


def rows_list(bench: Bench) -> list[Row]:
    sizes, timed = bench.sizes, bench.sizes.timed
    agreement, decoding = Agreement(bench), Decoding(bench)

    def speed_row(key: str, workload: Workload, numerics: str) -> Row:
        measure = partial(training_time, bench, key, workload, numerics)
        return Row(f"{workload.name}: MINX {numerics}", measure, 75, alone=True)

    def ratio_row(name: str, ours: str, theirs: str, target: float) -> Row:
        return Row(name, partial(rates_compare, bench, ours, theirs, target), 5, alone=True)

    def sanitizer_row(tool: str) -> Row:
        return Row(f"compute-sanitizer {tool}", partial(kernels_sanitize, bench, tool), 90)

    def times_row(numerics: str) -> Row:
        return Row(f"Kernel times, {numerics}", partial(kernels_time, bench, numerics), 90, alone=True)

    return [
        Row("Kernels against the reference", partial(kernels_check, bench), 90),
        *agreement.rows("1 rank"),
        Row("Probe: mma against the model", partial(mma_probe, bench), 30),
        Row("Probe: cuBLASLt against a chain of mma", partial(cublas_probe, bench), 60),
        *agreement.rows("tensor 2", forces_nccl=True),
        # Timed
        speed_row("fast", timed, "fast"),
        ratio_row("fast against the card's peak", "fast", "peak", 0.55),
        decoding.row(),
        times_row("fast"),
        # Checks
        Row(f"{timed.name}: PyTorch compiles", partial(torch_compile, bench), 150),
        sanitizer_row("memcheck"),
        *SmallModel(bench, sizes.text_llama).rows(),
        *SmallModel(bench, sizes.text_moe).rows(),
        *agreement.rows("data 2, shard full", forces_nccl=True),
        # Timed
        Row(f"{timed.name}: compiled PyTorch, bf16", partial(torch_time, bench), 150, alone=True),
        ratio_row("fast against PyTorch", "fast", "torch", 1.0),
        Row("Text, GPT-2 124M's recipe", partial(gpt2_train, bench), 75, alone=True),
        speed_row("moe", sizes.timed_moe, bench.numerics),
        speed_row("wide heads", sizes.timed_wide_heads, bench.numerics),
        Row(f"{timed.name}: MINX fast on all GPUs", partial(all_gpus_time, bench), 75, alone=True),
        decoding.row_on_all_gpus(),
        speed_row("exact", replace(timed, batch=4, warmup_steps=1, timed_steps=3), "exact"),
        ratio_row("exact against cuBLAS in fp32", "exact", "sgemm", 0.6),
        # Checks
        Row("compute-sanitizer memcheck, whole models", partial(models_sanitize, bench), 120),
        *(row for layout in LAYOUTS if layout != "1 rank" for row in agreement.rows(layout)),
        *agreement.rows("data 2", forces_nccl=True),
        *agreement.rows("pipeline 2", forces_nccl=True),
        sanitizer_row("racecheck"),
        sanitizer_row("synccheck"),
        # Timed
        times_row("exact"),
    ]
