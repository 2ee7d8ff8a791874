"""Runs minx-serve and llama.cpp in turn on the same cores, for several rounds, and compares their medians."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from commands import CORES, HERE, Server, command_run, minx_serving
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 256
TOKENS = 48
STREAMS = 16
SINGLE_TRIALS = 3

# The seconds at which each stream's tokens came, from the start of a trial.
Trial = list[list[float]]


def model_fetch() -> Path:
    """By the files' names, since not every mirror of the hub can list them."""
    names = ["config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"]
    paths = [Path(hf_hub_download(MODEL, name)) for name in names]
    return paths[0].parent


def stream_read(server: Server, prompt: list[int], began: float) -> tuple[list[str], list[float]]:
    body = {"prompt": prompt, "max_tokens": TOKENS, "temperature": 0, "ignore_eos": True, "stream": True}
    tokens, seconds = [], []
    # With log-probabilities every token gets a chunk, also one that ends inside a character.
    for line in server.open("/v1/completions", body | {"logprobs": 0}):
        if line.startswith(b"data: {"):
            fresh = (json.loads(line[6:])["choices"][0]["logprobs"] or {}).get("tokens", [])
            tokens += fresh
            seconds += [time.perf_counter() - began] * len(fresh)
    if len(tokens) != TOKENS:
        raise SystemExit(f"minx-serve streamed {len(tokens)} tokens, not {TOKENS}")
    return tokens, seconds


def minx_trials(programs: Path, folder: Path, trials: list[list[list[int]]]) -> list[Trial]:
    with minx_serving(programs, folder) as server, ThreadPoolExecutor(STREAMS) as pool:
        stream_read(server, [1] * CONTEXT, 0.0)
        results = []
        for prompts in trials:
            began = time.perf_counter()
            streams = [pool.submit(stream_read, server, prompt, began) for prompt in prompts]
            results.append([stream.result()[1] for stream in streams])
        return results


def figures_of(trials: list[Trial]) -> dict[str, float]:
    """The rate of the many streams is taken while all of them decode."""
    singles, many = [trial[0] for trial in trials[:-1]], trials[-1]
    first = statistics.median(seconds[0] for seconds in singles)
    start, end = max(seconds[0] for seconds in many), min(seconds[-1] for seconds in many)
    together = [[second for second in seconds if start <= second <= end] for seconds in many]
    return {
        "Prefill (tokens/s)": CONTEXT / first,
        "Decode, 1 stream (tokens/s)": statistics.median((TOKENS - 1) / (s[-1] - s[0]) for s in singles),
        f"Decode, {STREAMS} streams (tokens/s)": sum((len(s) - 1) / (s[-1] - s[0]) for s in together),
        "First token, 1 stream (ms)": 1e3 * first,
        f"First token, {STREAMS} at once (ms)": 1e3 * statistics.median(seconds[0] for seconds in many),
        "Between tokens, 1 stream (ms)": 1e3 * statistics.median(b - a for s in singles for a, b in pairwise(s)),
        f"Between tokens, {STREAMS} streams (ms)": 1e3 * statistics.median(b - a for s in many for a, b in pairwise(s)),
    }


def prefill_flops(config: dict[str, Any]) -> float:
    """Two for each weight and token, causal attention at half its square, and the head for one token."""
    hidden = config["hidden_size"]
    keys = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = hidden * (2 * hidden + 2 * keys + 3 * config["intermediate_size"] + CONTEXT)
    return float(2 * (CONTEXT * config["num_hidden_layers"] * layer + config["vocab_size"] * hidden))


def agreement_check(programs: Path, folder: Path, prompt: list[int], theirs: list[int]) -> None:
    """A peer that computes another model would be no peer."""
    command = [str(programs / "minx-generate"), str(folder), "--ids", ",".join(map(str, prompt)), "--ignore-eos"]
    ours = json.loads(command_run([*command, "--max-tokens", "8", "--json"], CORES))["ids"]
    if ours != theirs[:8]:
        raise SystemExit(f"llama.cpp continues with {theirs[:8]}, and MINX with {ours}")


def round_run(programs: Path, folder: Path, scratch: Path) -> dict[str, dict[str, float]]:
    draw = random.Random(1)
    trials = [[[draw.randrange(1000, 9000) for _ in range(CONTEXT)] for _ in range(n)] for n in [1] * SINGLE_TRIALS]
    trials[0] = [trials[0][0][:32] * (CONTEXT // 32)]  # It has one clear continuation.
    trials.append([[draw.randrange(1000, 9000) for _ in range(CONTEXT)] for _ in range(STREAMS)])
    (scratch / "order.json").write_text(json.dumps({"trials": trials, "tokens": TOKENS, "threads": CORES}))
    ours = figures_of(minx_trials(programs, folder, trials))
    arguments = [HERE / "llama_cpp_steps.py", folder, scratch / "model.gguf", scratch / "order.json"]
    peer = json.loads(command_run([sys.executable, *map(str, arguments)], CORES))
    print(f"llama-cpp-python {peer['version']}: {peer['features']}", file=sys.stderr)
    agreement_check(programs, folder, trials[0][0], peer["trials"][0][0]["ids"])

    engine = json.loads(command_run([str(programs / "benchmark-engine"), str(folder), "--rounds", "2"], CORES))
    machine = {
        "read": engine["read_bytes_per_second"],
        "weights": engine["weight_bytes"],
        "sgemm": float(command_run([sys.executable, str(HERE / "sgemm_rate.py")], CORES)),
    }
    theirs = figures_of([[reply["seconds"] for reply in trial] for trial in peer["trials"]])
    return {"ours": ours, "theirs": theirs, "machine": machine}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-serve")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    folder = model_fetch()
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [round_run(arguments.programs, folder, Path(scratch)) for _ in range(arguments.rounds)]
    ours, theirs, machine = (
        {name: statistics.median(figures[part][name] for figures in rounds) for name in rounds[0][part]}
        for part in ("ours", "theirs", "machine")
    )
    print(f"\n{MODEL} in bf16 at context {CONTEXT}, on {CORES} cores\n\n| | MINX | llama.cpp |\n|---|---|---|")
    for name in ours:
        print(f"| {name} | {ours[name]:,.1f} | {theirs[name]:,.1f} |")
    prefill, one, many = list(ours.values())[:3]
    flops = prefill_flops(json.loads((folder / "config.json").read_text())) * prefill / CONTEXT
    print(
        f"\nOne stream reads the weights at {one * machine['weights'] / machine['read']:.0%} of "
        f"{machine['read'] / 1e9:.1f} GB/s. Prefill runs at {flops / machine['sgemm']:.0%} of SGEMM's "
        f"{machine['sgemm'] / 1e9:.0f} GFLOP/s. {STREAMS} streams give {many / one:.1f} times the tokens of one."
    )


if __name__ == "__main__":
    main()
