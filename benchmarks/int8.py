"""Compares a container in int8 with bf16 on perplexity, and with llama.cpp's Q8_0 on the speed of decoding."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from commands import CORES, HERE, command_run
from serving import MODEL, TOKENS, model_fetch

PROMPT = list(range(1000, 1032)) * 2


def ours_rate(programs: Path, container: Path) -> float:
    """From the first token to the last, with the sampling between them."""
    events = container.with_name("events")
    events.unlink(missing_ok=True)
    command = [programs / "minx-generate", container, "--ids", ",".join(map(str, PROMPT)), "--max-tokens", TOKENS]
    command_run([*map(str, command), "--ignore-eos", "--device", "cpu", "--events", str(events)], CORES)
    ends = [event["time"] for event in map(json.loads, events.read_text().splitlines()) if event["event"] == "pass"]
    return float((TOKENS - 1) / (ends[-1] - ends[-TOKENS]))


def peer_rate(folder: Path, scratch: Path) -> float:
    order = {"trials": [[PROMPT]] * 3, "tokens": TOKENS, "threads": CORES, "type": "Q8_0"}
    (scratch / "order.json").write_text(json.dumps(order))
    arguments = [HERE / "llama_cpp_steps.py", folder, scratch / "model.gguf", scratch / "order.json"]
    trials = json.loads(command_run([sys.executable, *map(str, arguments)], CORES))["trials"]
    return float(
        statistics.median((TOKENS - 1) / (trial[0]["seconds"][-1] - trial[0]["seconds"][0]) for trial in trials)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-generate")
    parser.add_argument("--text", type=Path, default=HERE.parent / "LICENSE", help="for the perplexity")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    programs = arguments.programs
    folder = model_fetch()
    with tempfile.TemporaryDirectory() as name:
        scratch, perplexities = Path(name), {}
        rates: dict[str, list[float]] = {"bf16": [], "fp8": [], "int8": [], "Q8_0": []}
        for dtype in ("bf16", "fp8", "int8"):
            convert = [programs / "minx-convert", folder, scratch / dtype, "--to", "container", "--dtype", dtype]
            command_run(list(map(str, convert)), CORES)
            evaluate = [programs / "minx-eval", scratch / dtype, "--text", arguments.text, "--length", 512, "--json"]
            perplexities[dtype] = json.loads(command_run(list(map(str, evaluate)), CORES))["perplexity"]
        for _ in range(arguments.rounds):
            for dtype in perplexities:
                rates[dtype].append(statistics.median(ours_rate(programs, scratch / dtype) for _ in range(3)))
            rates["Q8_0"].append(peer_rate(folder, scratch))
    print(f"\n{MODEL} on {CORES} cores\n\n| Weights | Perplexity | Decode (tokens/s) |\n|---|---|---|")
    for dtype, perplexity in perplexities.items():
        change = perplexity / perplexities["bf16"] - 1
        print(f"| {dtype} | {perplexity:.3f} ({change:+.2%}) | {statistics.median(rates[dtype]):.1f} |")
    print(f"| llama.cpp's Q8_0 | | {statistics.median(rates['Q8_0']):.1f} |")


if __name__ == "__main__":
    main()
