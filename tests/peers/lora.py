"""Trains one PEFT adapter in MINX and in PEFT on the same batches, for each family, and compares the losses."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from peft import LoraConfig, get_peft_model

PROJECT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(PROJECT / "tests/fixtures/models"))
from cases import batch_loss, json_run, model_load, model_save, recipe_of  # noqa: E402

STEPS, RATE = 20, 3e-3
TOLERANCE = 2e-4
ALL_LINEAR = {"rank": 3, "alpha": 5, "targets": "all-linear"}
PEFT_KEYS = {"rank": "r", "alpha": "lora_alpha", "targets": "target_modules"}
# Each has a model of cases.py, its stored type, and the keys of `model.lora`.
CASES = {
    "llama": ("llama", torch.float32, ALL_LINEAR),
    "llama, q and v": ("llama-yarn", torch.bfloat16, ALL_LINEAR | {"targets": ["q_proj", "v_proj"]}),
    "mistral, patterns": (
        "mistral",
        torch.bfloat16,
        ALL_LINEAR | {"rank_pattern": {"k_proj": 5}, "alpha_pattern": {r"1\.mlp\..*": 2}, "use_rslora": True},
    ),
    "qwen2, some layers": (
        "qwen2",
        torch.float16,
        ALL_LINEAR | {"targets": ["k_proj", "up_proj", "down_proj"], "layers_to_transform": [1, 2]},
    ),
    "qwen3, saved norms": (
        "qwen3",
        torch.bfloat16,
        ALL_LINEAR | {"targets": r".*_proj", "exclude_modules": ["gate_proj"], "modules_to_save": ["norm", "q_norm"]},
    ),
    "gpt2": ("gpt2", torch.float32, ALL_LINEAR),
    "mixtral": ("mixtral", torch.bfloat16, ALL_LINEAR),
    "mixtral, balanced": ("mixtral-balanced", torch.float32, ALL_LINEAR | {"targets": ["gate", "w2", "o_proj"]}),
    "minimax": ("minimax", torch.bfloat16, ALL_LINEAR),
    "minimax, parameters": (
        "minimax",
        torch.float32,
        ALL_LINEAR | {"targets": ["q_proj"], "target_parameters": ["experts.gate_up_proj"]},
    ),
    "t5": ("t5", torch.float32, ALL_LINEAR),
}


def adapter_create(base, keys):
    return get_peft_model(model_load(base), LoraConfig(**{PEFT_KEYS.get(key, key): keys[key] for key in keys}))


def trained_of(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def summary_of(tensors):
    """The elements in all, and the root mean square of the As."""
    matrices = np.concatenate([values.ravel() for name, values in tensors if "lora_A" in name])
    return sum(values.size for _, values in tensors), np.sqrt(np.mean(matrices**2))


def fresh_adapter_check(programs, folder, keys, model):
    """The same keys in a recipe must make an adapter like PEFT's. A rate of 0 saves it as it started."""
    settings = [f"model={json.dumps({'from': str(folder / 'base'), 'lora': keys})}", f"output={folder / 'fresh'}"]
    options = [f"--set={setting}" for setting in [*settings, "curriculum.0.learning_rate=0"]]
    result = json_run(programs / "minx-train", recipe_of(folder / "base"), *options, "--stop-after=1")
    (path,) = Path(result["checkpoint"]).glob("*.h5")
    with h5py.File(path) as file:
        size, spread = summary_of([(name, values[:]) for name, values in file["weights"].items()])
    peft_size, peft_spread = summary_of([(name, p.detach().numpy()) for name, p in trained_of(model).items()])
    assert size == peft_size and abs(spread / peft_spread - 1) < 0.15, (size, peft_size, spread, peft_spread)


def peft_train(model, batches):
    trained = trained_of(model).values()
    groups = [
        {"params": [p for p in trained if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in trained if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, betas=(0.9, 0.99), eps=1e-6)
    for batch in batches:
        loss = batch_loss(model.train(), batch)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item(), norm.item()


def case_errors(programs, folder, name, dtype, keys):
    model_save(name, folder / "base", dtype)
    model = adapter_create(folder / "base", keys)
    fresh_adapter_check(programs, folder, keys, model)
    for key, parameter in trained_of(model).items():
        if "lora_B" in key:
            parameter.data.normal_(0.0, 0.05)
    model.save_pretrained(folder / "adapter")

    settings = {"model.from": folder / "adapter", "output": folder / "run"}
    settings |= {"curriculum.0.steps": STEPS, "curriculum.0.learning_rate": RATE}
    recipe = [recipe_of(folder / "base"), *(f"--set={key}={value}" for key, value in settings.items())]
    json_run(programs / "minx-train", *recipe)
    ours = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    batches = [json_run(programs / "minx-data", "batch", *recipe, "--step", line["step"]) for line in ours]
    losses, norms = np.array(list(peft_train(model, batches))).T
    assert len(losses) == STEPS
    return (
        np.abs(losses - [line["loss"] for line in ours]).max(),
        np.abs(norms / [line["grad_norm"] for line in ours] - 1).max(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--case", choices=CASES, action="append", help="default: all")
    arguments = parser.parse_args()
    print("| Case | Loss | Gradient norm, relative |\n|---|---|---|")
    passed = True
    for case in arguments.case or CASES:
        with tempfile.TemporaryDirectory() as folder:
            errors = case_errors(arguments.programs, Path(folder), *CASES[case])
        print(f"| {case} | " + " | ".join(f"{error:.1e}" for error in errors) + " |", flush=True)
        passed &= all(error <= TOLERANCE for error in errors)
    raise SystemExit(0 if passed else f"some differences exceed {TOLERANCE}")


if __name__ == "__main__":
    main()
