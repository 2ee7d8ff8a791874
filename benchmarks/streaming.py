"""Runs a model that is larger than its budget: memory as seen from outside, and speed beside the disk and llama.cpp."""

import argparse
import json
import mmap
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from commands import CORES, HERE, command_run, minx_serving
from safetensors.torch import save_file
from tokenizers import Tokenizer, models
from workloads import cache_drop

MIB = 1 << 20
TOKENS = 5
VOCABULARY, HIDDEN, INNER, LAYERS = 32000, 3072, 8192, 20
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
}


def model_write(folder: Path) -> None:
    """2.2 billion random weights in bf16. Each matrix is another window on one row of draws."""
    hidden, inner, vocabulary = HIDDEN, INNER, VOCABULARY
    shapes = {"model.embed_tokens": (vocabulary, hidden), "lm_head": (vocabulary, hidden)}
    layer = {"self_attn.q": hidden, "self_attn.k": 1024, "self_attn.v": 1024, "self_attn.o": hidden}
    norms = ["model.norm"]
    for prefix in (f"model.layers.{index}" for index in range(LAYERS)):
        shapes |= {f"{prefix}.{name}_proj": (rows, hidden) for name, rows in layer.items()}
        shapes |= {f"{prefix}.mlp.{name}_proj": (inner, hidden) for name in ("gate", "up")}
        shapes[f"{prefix}.mlp.down_proj"] = (hidden, inner)
        norms += [f"{prefix}.input_layernorm", f"{prefix}.post_attention_layernorm"]
    draws = torch.randn(vocabulary * hidden + len(shapes), generator=torch.Generator().manual_seed(1)).mul_(0.02)
    draws = draws.bfloat16()
    tensors = {f"{name}.weight": torch.ones(hidden).bfloat16() for name in norms}
    for index, (name, (rows, columns)) in enumerate(shapes.items()):
        tensors[f"{name}.weight"] = draws[index : index + rows * columns].view(rows, columns).clone()
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    words = models.BPE({f"w{index}": index for index in range(vocabulary)}, [])
    Tokenizer(words).save(str(folder / "tokenizer.json"))


def disk_rate(path: Path) -> float:
    """Bytes a second of direct reads of 4 MiB, at the best of several numbers of threads."""
    descriptor, piece = os.open(path, os.O_RDONLY | os.O_DIRECT), 4 * MIB
    pieces = path.stat().st_size // piece

    def share_read(first: int, threads: int) -> None:
        with mmap.mmap(-1, piece, flags=mmap.MAP_PRIVATE) as buffer:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            for index in range(first, pieces, threads):
                os.preadv(descriptor, [buffer], index * piece)

    def rate_with(threads: int) -> float:
        began = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(share_read, range(threads), [threads] * threads))
        return pieces * piece / (time.perf_counter() - began)

    rate = max(rate_with(threads) for threads in (1, 4, 8))
    os.close(descriptor)
    return rate


def generate_run(programs: Path, container: Path, prompt: list[int], budget: int | None) -> dict[str, Any]:
    """The reply, the passes that gave its later tokens, and the peak that GNU time saw."""
    events, peak = container.with_name("events"), container.with_name("peak")
    events.unlink(missing_ok=True)
    command = ["/usr/bin/time", "-f", "%M", "-o", peak, programs / "minx-generate", container, "--events", events]
    command += [
        "--ids",
        ",".join(map(str, prompt)),
        "--max-tokens",
        TOKENS,
        "--ignore-eos",
        "--device",
        "cpu",
        "--json",
    ]
    command += ["--memory-budget", f"{budget}MiB"] if budget else []
    reply = json.loads(command_run(list(map(str, command)), CORES))
    passes = [event for event in map(json.loads, events.read_text().splitlines()) if event["event"] == "pass"]
    return {"reply": reply, "passes": passes[1 - TOKENS :], "peak": int(peak.read_text()) / 1024}


def batch_run(programs: Path, container: Path, prompts: list[list[int]], budget: int) -> dict[str, Any]:
    """The first prompt's reply from a server that has them all at once, and that server's peak."""
    body = {"prompt": prompts, "max_tokens": TOKENS, "temperature": 0, "logprobs": 0}
    with minx_serving(programs, container, "--memory-budget", f"{budget}MiB") as server:
        reply = server.ask("/v1/completions", body)["choices"][0]
        return {"logprobs": reply["logprobs"]["token_logprobs"], "peak": server.peak_bytes() / MIB}


def sweep_run(programs: Path, container: Path, trials: int) -> None:
    draw = random.Random(1)
    print("\n| Budget (MiB) | Prompt | Batch | Peak (MiB) |\n|---|---|---|---|")
    for trial in range(trials):
        budget, batch = int(2 ** draw.uniform(7, 10.5)), draw.randint(2, 12) if trial % 2 else 1
        length = max(1, int(2 ** draw.uniform(2, 8)) // batch)
        prompts = [[draw.randrange(VOCABULARY) for _ in range(length)] for _ in range(batch)]
        if batch == 1:
            run = generate_run(programs, container, prompts[0], budget)
        else:
            run = batch_run(programs, container, prompts, budget)
        expected = generate_run(programs, container, prompts[0], None)["reply"]["logprobs"]
        found = run["reply"]["logprobs"] if batch == 1 else run["logprobs"]
        print(f"| {budget} | {length} | {batch} | {run['peak']:.0f} |", flush=True)
        if run["peak"] > budget or torch.tensor(found).tolist() != torch.tensor(expected).tolist():
            raise SystemExit(f"the budget did not hold, or {found} are not {expected}")


@contextmanager
def memory_cap(mebibytes: int) -> Iterator[Path | None]:
    """A control group within this process's own, as the file by which to join it; None if the host allows none."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    parent, limit = (
        (f"memory{groups['memory']}", "memory.limit_in_bytes") if "memory" in groups else (groups[""], "memory.max")
    )
    group = Path(f"/sys/fs/cgroup/{parent}/minx-benchmark-{os.getpid()}")
    try:
        group.mkdir()
        (group / limit).write_text(str(mebibytes * MIB))
        members = group / "cgroup.procs"
    except OSError:
        members = None
    try:
        yield members
    finally:
        if group.exists():
            group.rmdir()


def peer_seconds(folder: Path, prompt: list[int], budget: int) -> str:
    """llama.cpp joins the group once Python has started, so that only what it then touches counts."""
    gguf, order = folder.with_name("model.gguf"), folder.with_name("order.json")
    with memory_cap(budget) as members:
        if not members:
            return "not run: no memory cap here"
        order.write_text(json.dumps({"trials": [[prompt]], "tokens": 3, "threads": CORES, "join": str(members)}))
        command = [sys.executable, HERE / "llama_cpp_steps.py", folder, gguf, order]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        return f"exit {done.returncode}"
    seconds = json.loads(done.stdout)["trials"][0][0]["seconds"]
    return f"{1e3 * (seconds[-1] - seconds[0]) / (len(seconds) - 1):,.0f}"


def speed_run(programs: Path, folder: Path, container: Path) -> None:
    weights, prompt = container / "weights-00001.bin", [1, 2, 3, 4]
    size = weights.stat().st_size // MIB
    print(
        f"\nThe container has {size:,} MiB.\n\n| Budget (MiB) | Peak (MiB) | Read a token (MiB) | A token (ms) |",
        end="",
    )
    print(" Disk (GB/s) | Share of the disk | llama.cpp, a token (ms) |\n|---|---|---|---|---|---|---|")
    replies = []
    for budget in (size // 40, size // 10, size // 2, size * 3 // 4, size * 11 // 10):
        cache_drop(weights)
        disk = disk_rate(weights)
        run = generate_run(programs, container, prompt, budget)
        replies.append(run["reply"])
        seconds, read = (statistics.median(one[key] for one in run["passes"]) for key in ("seconds", "bytes_read"))
        peer = peer_seconds(folder, prompt, budget) if budget >= size // 10 else "not run"
        share = f"{read / seconds / disk:.0%}" if read > 10 * MIB else ""
        print(f"| {budget:,} | {run['peak']:,.0f} | {read / MIB:,.0f} | {1e3 * seconds:,.0f} |", end="")
        print(f" {disk / 1e9:.2f} | {share} | {peer} |", flush=True)
    if any(reply != replies[0] for reply in replies):
        raise SystemExit("the replies differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-generate")
    parser.add_argument(
        "--folder", type=Path, default=HERE.parent / "build", help="on the disk to measure; needs 14 GB"
    )
    parser.add_argument("--trials", type=int, default=8, help="of the sweep")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        folder, container = Path(scratch) / "model", Path(scratch) / "container"
        model_write(folder)
        command_run([str(arguments.programs / "minx-convert"), str(folder), str(container), "--to", "container"], CORES)
        speed_run(arguments.programs, folder, container)
        sweep_run(arguments.programs, container, arguments.trials)


if __name__ == "__main__":
    main()
