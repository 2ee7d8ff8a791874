"""Times the preparation of token caches at several sizes, and measures how long training waits for its data."""

import argparse
import json
import random
import tempfile
from pathlib import Path

from commands import command_measure

MODEL = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 352,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
}
KINDS = {"text": "one.txt", "documents": "documents.jsonl", "pairs": "pairs.jsonl"}


def source_write(path: Path, kind: str, size: int, lines: list[str], seed: int = 1) -> None:
    """Each record is some lines of the text, drawn at random."""
    draw = random.Random(seed)
    with path.open("wb") as file:
        while file.tell() < size:
            text = "".join(draw.choices(lines, k=draw.randint(1, 6 if kind == "pairs" else 150)))
            record = {"prompt": draw.choice(lines), "completion": text} if kind == "pairs" else {"text": text}
            file.write((text if kind == "text" else json.dumps(record) + "\n").encode())


def recipe_write(source: Path, tokenizer: str, vocabulary: int) -> Path:
    stage = {"steps": 100, "sequence_length": 256, "batch_size": 8, "learning_rate": 1e-3}
    recipe = {
        "output": str(source.parent / "run"),
        "model": {"config": MODEL | {"vocab_size": vocabulary}},
        "tokenizer": tokenizer,
        "data": {"cache": "cache", "sources": {"source": {"path": source.name, "filters": {"deduplicate": True}}}},
        "curriculum": [stage],
    }
    path = source.parent / "recipe.yaml"
    path.write_text(json.dumps(recipe))
    return path


def preparation_report(programs: Path, lines: list[str], tokenizer: str, sizes: list[int]) -> None:
    print("| Source | MB | Tokens | Seconds | CPU seconds | Peak MiB | Warm start, seconds |")
    print("|---|---|---|---|---|---|---|")
    for kind in ("text", "documents"):
        for megabytes in sizes:
            with tempfile.TemporaryDirectory() as folder:
                source = Path(folder) / KINDS[kind]
                source_write(source, kind, megabytes * 10**6, lines)
                recipe = recipe_write(source, tokenizer, 2**20)
                cold, warm = (command_measure(programs / "minx-data", "prepare", recipe) for _ in range(2))
            print(
                f"| {kind} | {megabytes:,} | {cold.result['sources']['source']['tokens']:,} | {cold.seconds:.1f} "
                f"| {cold.cpu_seconds:.1f} | {cold.peak_bytes / 2**20:.0f} | {warm.seconds:.2f} |",
                flush=True,
            )


def waiting_report(programs: Path, lines: list[str]) -> None:
    """With bytes for tokens the steps are short, which is the hard case."""
    print("\n| Source | Step, ms | Share spent waiting for data |")
    print("|---|---|---|")
    for kind in ("documents", "pairs"):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / KINDS[kind]
            source_write(source, kind, 20 * 10**6, lines)
            result = command_measure(programs / "minx-train", recipe_write(source, "bytes", 257)).result
        print(f"| {kind} | {8 * 256e3 / result['tokens_per_second']:.0f} | {result['data_wait_share']:.2%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-data and minx-train")
    parser.add_argument("--text", type=Path, required=True, help="a text whose lines the sources are drawn from")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="an absolute path, a hub name or bytes")
    parser.add_argument("--megabytes", type=int, nargs="*", default=[100, 1000])
    arguments = parser.parse_args()
    lines = arguments.text.read_text().splitlines(keepends=True)
    preparation_report(arguments.programs, lines, arguments.tokenizer, arguments.megabytes)
    waiting_report(arguments.programs, lines)


if __name__ == "__main__":
    main()
