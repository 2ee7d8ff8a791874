"""Trains MINX and transformers' LlamaForCausalLM from the same weights on the same batches, and compares them."""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

PROJECT = Path(__file__).resolve().parents[2]
STEPS, WARMUP, PEAK, FINAL = 20, 5, 1e-3, 1e-4
TOLERANCE = 1e-4
SMALL = {
    "vocab_size": 257,
    "hidden_size": 128,
    "intermediate_size": 352,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
}
CASES = {
    "untied": {"config": SMALL, "length": 64, "batch": 12, "ranks": 1},
    "tied, grouped, 2x2x2": {
        "config": SMALL | {"num_key_value_heads": 2, "tie_word_embeddings": True, "rope_theta": 5e5, "head_dim": 48},
        "length": 300,
        "batch": 5,
        "ranks": 8,
        "parallel": {"tensor": 2, "pipeline": 2, "shard": "full"},
    },
    "packed documents": {"config": SMALL, "length": 128, "batch": 6, "ranks": 2, "packing": "documents"},
}


def json_run(*command):
    done = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def recipe_write(folder, case):
    """A first stage of one step at rate 0 leaves a checkpoint of the initial weights."""
    (folder / "text").mkdir()
    for number, paragraph in enumerate((PROJECT / "LICENSE").read_text().split("\n\n")):
        (folder / "text" / f"{number}.txt").write_text(" ".join(paragraph.split()))
    shape = {"sequence_length": case["length"], "batch_size": case["batch"]}
    rate = {"peak": PEAK, "final": FINAL, "warmup_steps": WARMUP}
    recipe = {
        "output": str(folder / "run"),
        "model": {"config": {"model_type": "llama", **case["config"]}},
        "data": {"packing": case.get("packing", "concat"), "sources": {"text": {"path": "text"}}},
        "curriculum": [{"steps": 1, "learning_rate": 0, **shape}, {"steps": STEPS, "learning_rate": rate, **shape}],
        "parallel": case.get("parallel", {}),
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def model_load(checkpoint):
    tensors = {}
    for path in checkpoint.glob("*.h5"):
        with h5py.File(path) as file:
            for name, piece in file["weights"].items():
                whole = tensors.setdefault(name, np.full(piece.attrs["shape"], np.nan, np.float32))
                corner = piece.attrs["offset"]
                whole[tuple(slice(at, at + size) for at, size in zip(corner, piece.shape, strict=True))] = piece
    model = LlamaForCausalLM(LlamaConfig(**json.loads((checkpoint / "manifest.json").read_text())["config"]))
    assert tensors.keys() == dict(model.named_parameters()).keys()
    for name, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(tensors[name]))
    return model


def rate_at(step):
    if step <= WARMUP:
        return PEAK * step / WARMUP
    return FINAL + (PEAK - FINAL) * (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2


def torch_train(model, batches):
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=1e-8)
    for step, batch in enumerate(batches):
        ids, positions, targets = (torch.tensor(batch[key]) for key in ("input_ids", "positions", "targets"))
        logits = model(input_ids=ids, position_ids=positions, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = rate_at(step)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item(), norm.item()


def decoding_error(programs, checkpoint):
    prompt = list(b"Licensed under")
    ids = ",".join(map(str, prompt))
    reply = json_run(programs / "minx-generate", checkpoint, "--ids", ids, "--temperature", 1, "--max-tokens", 50)
    logits = model_load(checkpoint)(torch.tensor([prompt + reply["ids"][:-1]])).logits[0, len(prompt) - 1 :]
    expected = logits.log_softmax(-1)[range(len(reply["ids"])), reply["ids"]]
    return (expected - torch.tensor(reply["logprobs"])).abs().max().item()


def case_errors(programs, folder, case):
    recipe = recipe_write(folder, case)
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", case["ranks"]]
    last = Path(json_run(*launcher, programs / "minx-train", recipe)["checkpoint"])
    ours = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    batches = [json_run(programs / "minx-data", "batch", recipe, "--step", line["step"]) for line in ours]
    losses, norms = np.array(list(torch_train(model_load(last.with_name("step-00000001")), batches))).T
    assert len(losses) == STEPS + 1 and losses[-1] < losses[0] - 1 and norms.max() > 1
    return (
        np.abs(losses - [line["loss"] for line in ours]).max(),
        np.abs(norms / [line["grad_norm"] for line in ours] - 1).max(),
        decoding_error(programs, last),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    programs = parser.parse_args().programs
    print("| Case | Loss | Gradient norm, relative | Decoded log-probability |\n|---|---|---|---|")
    passed = True
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            errors = case_errors(programs, Path(folder), case)
        print(f"| {name} | " + " | ".join(f"{error:.1e}" for error in errors) + " |", flush=True)
        passed &= all(error <= TOLERANCE for error in errors)
    raise SystemExit(0 if passed else f"some differences exceed {TOLERANCE}")


if __name__ == "__main__":
    main()
