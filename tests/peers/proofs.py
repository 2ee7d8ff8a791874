"""Has minx-serve validate proofs that transformers made, and can write those that the default tests expect."""

import argparse
import json
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from proof_protocol import Nonce, codebook, last_state
from transformers import AutoConfig, AutoModel

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures" / "proofs"
HASH, KEY, NONCES = "00ff17", "Pub/Key é", [0, 5, 2**40 + 3]
LENGTH, STEPS = 21, 12
CASES: list[dict[str, Any]] = [
    {"params": {}},
    {"params": {"k_dim": 5}, "poc_stronger_rng": True},
    {"params": {"scheme": "decode", "max_tokens": STEPS}},
    {"params": {"decode": True, "max_tokens": STEPS}, "poc_stronger_rng": True, "per_nonce_reflection": True},
]
SIZE = "vocab_size: 257, hidden_size: 264, num_hidden_layers: 2, num_attention_heads: 4, initializer_range: 0.1"
LLAMA = f"{SIZE}, num_key_value_heads: 2, intermediate_size: 48"
MODELS = {
    "minimax_m2": (None, "f32"),
    "minimax_m2 in bf16": (None, "bf16"),
    "mixtral": (f"{{model_type: mixtral, {LLAMA}, num_local_experts: 5}}", "f32"),
    "llama in f16": (f"{{model_type: llama, {LLAMA}}}", "f16"),
    "gpt2": ("{model_type: gpt2, vocab_size: 257, n_embd: 264, n_layer: 2, n_head: 4, initializer_range: 0.1}", "f32"),
}


def artifact_make(model: Any, case: dict[str, Any], number: int, book: torch.Tensor) -> dict[str, Any]:
    nonce, width = Nonce(HASH, KEY, number), model.config.hidden_size
    if "max_tokens" not in case["params"]:
        state = last_state(model, nonce.prompt(LENGTH, width, case.get("poc_stronger_rng", False)), HASH)
        return {"nonce": number, "vector_b64": nonce.vector(state, case["params"].get("k_dim", 12))}
    mirrors = f"{HASH}_nonce{number}" if case.get("per_nonce_reflection") else HASH
    prompt = nonce.prompt(LENGTH, width)
    points = nonce.points(lambda rows: last_state(model, rows, mirrors, (nonce, LENGTH)), prompt, STEPS, book)
    return {"nonce": number, "vector_b64": "", "k_points_steps": points}


def requests_make(folder: Path, book: torch.Tensor) -> list[dict[str, Any]]:
    model = AutoModel.from_pretrained(folder, dtype=torch.float32).eval()
    model.config.stored_type = AutoConfig.from_pretrained(folder).dtype
    common = {"block_hash": HASH, "block_height": 1, "public_key": KEY, "node_id": 0, "node_count": 1, "wait": True}
    return [
        common
        | case
        | {
            "params": {"model": "m", "seq_len": LENGTH} | case["params"],
            "nonces": NONCES,
            "validation": {"artifacts": [artifact_make(model, case, number, book) for number in NONCES]},
        }
        for case in CASES
    ]


@contextmanager
def server_run(programs: Path, folder: Path, book: Path) -> Iterator[str]:
    options = ["--port", "0", "--poc", "--served-model-name", "m", "--json", "--poc-codebook", book]
    with subprocess.Popen([programs / "minx-serve", folder, *options], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def distance_ask(url: str, request: dict[str, Any]) -> float:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/api/v1/pow/generate", json.dumps(request).encode()) as reply:
        verdict = json.load(reply)
    assert verdict["n_total"] == len(NONCES)
    return float(verdict["max_distance"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-serve")
    parser.add_argument("--write", action="store_true", help="write the default tests' fixtures anew")
    arguments = parser.parse_args()
    programs, book, lines, worst = arguments.programs, codebook(), [], 0.0
    for name, (config, dtype) in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            run, folder, book_file = Path(scratch) / "run", Path(scratch) / "model", Path(scratch) / "codebook.pt"
            settings = ["--set", f"output={run}", *(["--set", f"model.config={config}"] if config else [])]
            subprocess.run([programs / "minx-train", FIXTURES / "recipe.yaml", *settings], check=True)
            subprocess.run([programs / "minx-convert", run, folder, "--to", "hf", "--dtype", dtype], check=True)
            torch.save(book, book_file)
            requests = requests_make(folder, book)
            with server_run(programs, folder, book_file) as url:
                distances = [distance_ask(url, request) for request in requests]
        lines.append(f"| {name} | {max(distances[:2]):.1e} | {max(distances[2:]):.1e} |")
        worst = max(worst, *distances)
        if arguments.write and name == "minimax_m2":
            (FIXTURES / "expected.json").write_text("[\n" + ",\n".join(map(json.dumps, requests)) + "\n]\n")
            torch.save(book, FIXTURES / "codebook.pt")
    print("\n| Model | Prefill: distance | Decode: margin |\n|---|---|---|", *lines, sep="\n")
    if worst > 1e-3:
        raise SystemExit("a distance is above 1e-3, which is two units in the last place of binary16")


if __name__ == "__main__":
    main()
