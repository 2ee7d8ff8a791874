"""Sets decode proofs beside inference of the same lengths, and measures the share that inference keeps in a round."""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from commands import CORES, HERE, Server, command_run, minx_serving

CONFIG = {
    "model_type": "minimax_m2",
    "vocab_size": 4096,
    "hidden_size": 768,
    "intermediate_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "partial_rotary_factor": 0.5,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "max_position_embeddings": 1024,
    "bos_token_id": None,
    "eos_token_id": 256,
}
BATCH, SECONDS = 32, 10


class Client:
    def __init__(self, server: Server) -> None:
        self.ask, self.draw = server.ask, random.Random(1)
        self.length = 256  # of prompts, and of replies

    def complete(self, count: int) -> None:
        """No two prompts begin alike, so nothing comes from the cache."""
        prompts = [[self.draw.randrange(4096) for _ in range(self.length)] for _ in range(count)]
        self.ask("/v1/completions", {"prompt": prompts, "max_tokens": self.length + 1, "ignore_eos": True, "seed": 1})

    def prove(self, route: str, scheme: str, **more: Any) -> Any:
        params = {"model": "m", "scheme": scheme, "seq_len": self.length, "max_tokens": self.length}
        common = {"block_hash": "b", "block_height": 1, "public_key": "k", "node_id": 0, "node_count": 1}
        return self.ask(f"/api/v1/pow/{route}", common | {"params": params, "batch_size": BATCH} | more)


def seconds_of(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def rates_print(client: Client, rounds: int) -> None:
    nonces = {"nonces": list(range(BATCH)), "wait": True}
    claims = {"artifacts": client.prove("generate", "decode", **nonces)["artifacts"]}
    works: dict[str, Callable[[], Any]] = {
        "Inference": lambda: client.complete(BATCH),
        "Decode proofs": lambda: client.prove("generate", "decode", **nonces),
        "Their validation": lambda: client.prove("generate", "decode", validation=claims, **nonces),
        "Prefill proofs": lambda: client.prove("generate", "prefill", **nonces),
    }
    times = [{name: seconds_of(work) for name, work in works.items()} for _ in range(rounds)]
    print("\n| Work | Requests or nonces a second | Against inference |\n|---|---|---|")
    for name in works:
        rate = statistics.median(BATCH / one[name] for one in times)
        print(f"| {name} | {rate:.2f} | {statistics.median(one['Inference'] / one[name] for one in times):.2f} |")


def rate_of(client: Client, streams: int) -> float:
    """Over some seconds, and until every round has finished a batch."""

    def rounds_lag() -> bool:
        return any(one["stats"]["total_processed"] < BATCH for one in client.ask("/api/v1/pow/status")["rounds"])

    began, batches = time.perf_counter(), 0
    while time.perf_counter() < began + SECONDS or rounds_lag():
        client.complete(streams)
        batches += 1
    return batches / (time.perf_counter() - began)


def shares_print(client: Client) -> None:
    """Shorter, so that many requests and nonces end in the time. The idle rate is taken before and after."""
    client.length = 64
    print("\n| Streams | Rounds | Inference keeps | Nonces a second |\n|---|---|---|---|")
    for streams in (1, BATCH):
        after = rate_of(client, streams)
        for schemes in (["prefill"], ["decode"], ["prefill", "decode"]):
            for scheme in schemes:
                client.prove("init/generate", scheme)
            busy = rate_of(client, streams)
            rounds = client.ask("/api/v1/pow/status")["rounds"]
            client.ask("/api/v1/pow/stop", {})
            before, after = after, rate_of(client, streams)
            rates = " and ".join(f"{one['stats']['nonces_per_second']:.1f}" for one in rounds)
            print(f"| {streams} | {' and '.join(schemes)} | {2 * busy / (before + after):.0%} | {rates} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-serve")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--share", default="0.5", help="the server's --poc-inference-share")
    arguments = parser.parse_args()
    programs = arguments.programs
    with tempfile.TemporaryDirectory() as scratch:
        settings = ["--set", f"output={scratch}/run", "--set", f"model.config={json.dumps(CONFIG)}"]
        recipe = HERE.parent / "tests/fixtures/proofs/recipe.yaml"
        command_run([str(programs / "minx-train"), str(recipe), *settings], CORES)
        convert = [
            str(programs / "minx-convert"),
            f"{scratch}/run",
            f"{scratch}/model",
            "--to",
            "hf",
            "--dtype",
            "bf16",
        ]
        command_run(convert, CORES)
        options = ["--served-model-name", "m", "--poc", "--poc-inference-share", arguments.share]
        with minx_serving(programs, f"{scratch}/model", *options) as server:
            client = Client(server)
            rates_print(client, arguments.rounds)
            shares_print(client)


if __name__ == "__main__":
    main()
