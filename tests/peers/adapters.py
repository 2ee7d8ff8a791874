"""Has PEFT write adapters for tiny models, and checks that MINX gives PEFT's logits, or refuses the adapter by name."""

import argparse
import copy
import json
import subprocess
import tempfile
import warnings
from pathlib import Path

import peft
import torch
import transformers
from families import model_load, model_save, outputs_of
from safetensors.torch import load_file, save_file

TOLERANCE = 1e-4
ALL = {"target_modules": "all-linear"}
ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
TABLES = {"modules_to_save": ["embed_tokens", "lm_head"]}
# Each is a case of tests/fixtures/models/cases.py, LoraConfig's arguments, and how the adapter is saved.
ADAPTERS = [
    *((family, ALL, {}) for family in ("llama", "mistral", "qwen2", "qwen3", "gpt2", "t5", "mixtral", "minimax")),
    ("llama", ATTENTION | {"use_rslora": True, "lora_dropout": 0.1}, {"dtype": torch.bfloat16}),
    ("llama", ATTENTION | {"layers_to_transform": [0, 2], "layers_pattern": "layers"}, {"dtype": torch.float16}),
    ("llama", ALL | {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {r"1\.mlp.*": 3}}, {"pickle": True}),
    ("llama", {"target_modules": r".*\.[02]\..*_proj", "exclude_modules": ["up_proj"]}, {}),
    ("llama", {"target_modules": ["q_proj", "absent"], "init_lora_weights": "gaussian"}, {}),
    ("llama", ATTENTION | {"modules_to_save": ["lm_head", "input_layernorm"]}, {}),
    ("llama", ATTENTION | TABLES, {"vocab_size": 262}),
    ("llama", ATTENTION, {"vocab_size": 262}),
    ("qwen3", ATTENTION | TABLES, {}),
    ("qwen3", ATTENTION | TABLES | {"ensure_weight_tying": True}, {}),
    ("qwen2", ATTENTION | {"modules_to_save": ["lm_head"]}, {"vocab_size": 262}),
    ("gpt2", {"modules_to_save": ["lm_head"]}, {}),
    ("gpt2", {}, {"vocab_size": 262}),
    ("llama", ATTENTION | {"trainable_token_indices": [200, 7, 8]}, {}),
    ("llama", ATTENTION | {"trainable_token_indices": {"embed_tokens": [260, 1], "lm_head": [2]}}, {"vocab_size": 262}),
    ("qwen2", ATTENTION | {"trainable_token_indices": [259, 260, 3]}, {"vocab_size": 264}),
    ("gpt2", {"trainable_token_indices": {"wte": [5, 9], "lm_head": [5, 9]}}, {}),
    ("mixtral", {"target_modules": [], "target_parameters": ["down_proj"]}, {}),
    ("mixtral", ATTENTION | {"target_parameters": ["gate_up_proj", "down_proj"]}, {}),
    ("mixtral", ALL, {"per_expert": True}),
]
REFUSED = [
    (peft.LoraConfig(use_dora=True), "use_dora"),
    (peft.LoraConfig(bias="all"), "bias"),
    (peft.LoraConfig(lora_bias=True), "lora_bias"),
    (peft.LoraConfig(init_lora_weights="pissa"), "init_lora_weights"),
    (peft.LoraConfig(layer_replication=[(0, 2), (1, 3)]), "layer_replication"),
    (peft.LoraConfig(target_modules=["embed_tokens"]), "embed_tokens"),
    (peft.IA3Config(), "peft_type"),
]


def adapter_save(base, config, folder, saving):
    """Every tensor is drawn at random, since B starts at zero."""
    model = model_load(base)
    if "vocab_size" in saving:
        model.resize_token_embeddings(saving["vocab_size"], mean_resizing=False)
    model = peft.get_peft_model(model, config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = (parameter.data + 0.1 * torch.randn_like(parameter)).to(saving.get("dtype", torch.float32))
    model.save_pretrained(folder, safe_serialization=not saving.get("pickle"))


def experts_split(base, folder):
    """Rewrites a Mixtral adapter as it was saved with transformers 4, when each expert had modules of its own."""
    config = json.loads((base / "config.json").read_text())
    rank, hidden, inner = 4, config["hidden_size"], config["intermediate_size"]
    tensors = load_file(folder / "adapter_model.safetensors")
    tensors = {
        key.replace(".mlp.", ".block_sparse_moe."): each for key, each in tensors.items() if "experts" not in key
    }
    for layer in range(config["num_hidden_layers"]):
        for expert in range(config["num_local_experts"]):
            for piece, (outputs, inputs) in {
                "w1": (inner, hidden),
                "w2": (hidden, inner),
                "w3": (inner, hidden),
            }.items():
                module = f"base_model.model.model.layers.{layer}.block_sparse_moe.experts.{expert}.{piece}"
                tensors[f"{module}.lora_A.weight"] = 0.2 * torch.randn(rank, inputs)
                tensors[f"{module}.lora_B.weight"] = 0.2 * torch.randn(outputs, rank)
    save_file(tensors, folder / "adapter_model.safetensors")
    targets = ["q_proj", "k_proj", "v_proj", "o_proj", "gate", "w1", "w2", "w3"]
    old = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": rank, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(old))


def logits_save(base, folder, saving):
    """Returns how far the adapter moves them."""
    model = model_load(base)
    if "vocab_size" in saving:
        model.resize_token_embeddings(saving["vocab_size"], mean_resizing=False)
    plain = outputs_of(model, (2, 19))
    peft.PeftModel.from_pretrained(model, folder).eval()  # it adapts the model in place
    adapted = outputs_of(model, (2, 19))
    save_file(adapted, folder / "expected.safetensors")
    return (adapted["logits"] - plain["logits"]).abs().max().item()


def evaluate(programs, adapter, inputs):
    command = [programs / "minx-eval", adapter, "--inputs", inputs, "--tolerance=1e9", "--threads=1", "--json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-eval")
    programs = parser.parse_args().programs
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    failures = 0
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for family in {family for family, _, _ in ADAPTERS}:
            model_save(family, root / family, torch.float32)
        for index, (family, arguments, saving) in enumerate(ADAPTERS):
            folder = root / f"adapter-{index}"
            adapter_save(root / family, peft.LoraConfig(r=4, lora_alpha=6, **copy.deepcopy(arguments)), folder, saving)
            if saving.get("per_expert"):
                experts_split(root / family, folder)
            effect = logits_save(root / family, folder, saving)
            result = evaluate(programs, folder, folder / "expected.safetensors")
            error = json.loads(result.stdout)["max_error"] if result.returncode == 0 else float("inf")
            failures += error > TOLERANCE or effect < 100 * TOLERANCE
            print(f"{family} {arguments} {saving}: moves logits by {effect:.1e}, error {error:.0e} {result.stderr}")
        for index, (config, key) in enumerate(REFUSED):
            adapter_save(root / "llama", config, root / f"refused-{index}", {})
            result = evaluate(programs, root / f"refused-{index}", root / "adapter-0/expected.safetensors")
            failures += result.returncode != 2 or key not in result.stderr
            print(result.stderr.strip() or f"{key} is not refused")
    raise SystemExit(f"{failures} adapters are not read as PEFT reads them" if failures else 0)


if __name__ == "__main__":
    main()
