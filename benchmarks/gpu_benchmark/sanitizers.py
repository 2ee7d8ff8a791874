"""Rows under compute-sanitizer."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace

from .bench import Bench
from .processes import Scope
from .report import NOT_RUN, OK, Result


def sanitizer_run(bench: Bench, scope: Scope, tool: str, command: list[object], part: str = "") -> Result:
    """Without the sanitizer the command still runs, which rehearses it."""
    bench.needs_gpu()
    folders = [os.environ.get("PATH", ""), os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"]
    sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if not sanitizer or bench.rehearsal:
        scope.call(command)
        return Result("needs compute-sanitizer and a real GPU; without it the command passes", NOT_RUN, part)
    ours = [] if tool == "memcheck" else ["--kernel-name", "kns=Args"]
    scope.call([sanitizer, f"--tool={tool}", "--error-exitcode=1", *ours, *command])
    return Result("clean", OK, part)


def kernels_sanitize(bench: Bench, tool: str, scope: Scope) -> Result:
    """memcheck knows only allocations, so each tensor gets its own."""
    options = [f"--cases={1 if bench.rehearsal else 3}", *(["--isolate"] if tool == "memcheck" else [])]
    return sanitizer_run(bench, scope, tool, bench.command("minx-audit", "kernels", *options))


def models_sanitize(bench: Bench, scope: Scope) -> Iterator[Result]:
    for workload in (bench.sizes.text_llama, bench.sizes.text_moe):
        recipe, run = bench.recipe_write(scope, replace(workload, warmup_steps=0, timed_steps=2), "fast")
        yield sanitizer_run(bench, scope, "memcheck", bench.command("minx-train", recipe), f"{workload.name} trains")
        sampling = bench.command(
            "minx-generate", run, "--prompt=The", "--max-tokens=4", "--temperature=1", "--top-p=0.9"
        )
        yield sanitizer_run(bench, scope, "memcheck", sampling, f"{workload.name} samples")
