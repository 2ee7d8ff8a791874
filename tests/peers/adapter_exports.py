"""Trains adapters for tiny models. PEFT must load each export and give MINX's logits, and its merge_and_unload must
give the weights of the merged export."""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import peft
import tokenizers
import torch
import transformers
from families import PROJECT, json_run, model_load, model_save, outputs_of
from safetensors.torch import save_file

LOGIT_TOLERANCE = 1e-4
WEIGHT_TOLERANCE = 1e-6
# The tokenizer has 257 ids and the models 259 rows, so these fill the spare rows and add two.
TOKENS = ["<|a|>", "<|endoftext|>", "<|b|>", "<|c|>", "<|d|>"]
DECODERS = ("llama", "mistral", "qwen2", "qwen3", "gpt2", "mixtral", "minimax")
# Each is a case of tests/fixtures/models/cases.py, the keys of model.lora, and model.add_tokens.
CASES = [(family, {}, TOKENS) for family in DECODERS]
CASES += [
    ("t5", {}, []),
    ("llama", {"targets": ["q_proj", "down_proj"], "layers_to_transform": [0, 2], "use_rslora": True}, []),
    ("llama", {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {r"1\.mlp.*": 2.5}, "modules_to_save": ["norm"]}, []),
    ("llama", {"targets": ["v_proj"], "modules_to_save": ["lm_head"]}, TOKENS),
    ("qwen2", {"targets": ["v_proj"], "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, TOKENS),
    ("gpt2", {"targets": ["attn.c_proj"], "modules_to_save": ["c_attn"]}, []),
    ("mixtral", {"targets": [], "target_parameters": ["experts.down_proj"]}, []),
    ("minimax", {"targets": ["q_proj"], "modules_to_save": ["mlp"]}, []),
]


def base_save(family, folder):
    model_save(family, folder, torch.bfloat16)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>").save_pretrained(folder)


def adapter_train(programs, folder, family, lora, tokens):
    (folder / "text.txt").write_text("".join(f"Some{token} text" for token in TOKENS) * 8)
    source = PROJECT / "tests/fixtures/models/pairs.jsonl" if family == "t5" else folder / "text.txt"
    recipe = {
        "output": str(folder / "run"),
        "model": {"from": "base", "lora": {"rank": 4, "alpha": 6} | lora, "add_tokens": tokens},
        "data": {"sources": {"text": {"path": str(source)}}},
        "curriculum": [
            {"steps": 3, "sequence_length": 128 if family == "t5" else 37, "batch_size": 2, "learning_rate": 2e-2}
        ],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    json_run(programs / "minx-train", folder / "recipe.yaml", "--threads=1")
    for target in ("peft", "hf"):
        json_run(programs / "minx-convert", folder / "run", folder / target, "--to", target)


def errors_measure(programs, folder, family):
    """Returns the largest error in the logits of the run and of both exports, and in the merged weights."""
    kind = peft.AutoPeftModelForSeq2SeqLM if family == "t5" else peft.AutoPeftModelForCausalLM
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys.*")
        model = kind.from_pretrained(folder / "peft", dtype=torch.float32, experts_implementation="eager").eval()
    save_file(outputs_of(model, (16, 37)), folder / "expected.safetensors")
    options = ["--inputs", folder / "expected.safetensors", "--tolerance=1e9", "--threads=1"]
    logits = [json_run(programs / "minx-eval", folder / each, *options)["max_error"] for each in ("run", "peft", "hf")]
    theirs, ours = model.merge_and_unload().state_dict(), model_load(folder / "hf").state_dict()
    return max(logits), max((theirs[name] - tensor).abs().max().item() for name, tensor in ours.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    programs = parser.parse_args().programs
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    failures = 0
    for family, lora, tokens in CASES:
        with tempfile.TemporaryDirectory() as temporary:
            base_save(family, Path(temporary) / "base")
            adapter_train(programs, Path(temporary), family, lora, tokens)
            logits, weights = errors_measure(programs, Path(temporary), family)
        passed = logits <= LOGIT_TOLERANCE and weights <= WEIGHT_TOLERANCE
        failures += not passed
        verdict = "" if passed else " FAILED"
        print(f"{family} {lora}, {len(tokens)} tokens: logits {logits:.0e}, merged weights {weights:.0e}{verdict}")
    raise SystemExit(f"{failures} exports differ from PEFT's" if failures else 0)


if __name__ == "__main__":
    main()
