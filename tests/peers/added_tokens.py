"""Adds tokens to each kind of tokenizer in a training run, and checks that the export reads text as transformers' own
add_tokens makes the original read it."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import tokenizers
import transformers
from families import PROJECT, json_run
from transformers import AutoTokenizer

FIXTURES = PROJECT / "tests/fixtures"
TOKENS = ["<|im_start|>", "</s>", "<|im_end|>", "x", "<|café au lait|>"]
TEXTS = ["<|im_start|>user\nThe text, 2024.<|im_end|>\n", " a <|im_end|> b</s><|café au lait|><extra_id_0><old> <|im_"]
CONFIG = {"vocab_size": 700, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
CONFIG |= {"model_type": "llama", "num_attention_heads": 1}
# Each is a style of tests/fixtures/tokenizers, and the files that replace or join its own.
CASES = [(style, {}) for style in ("gpt2", "llama2", "llama3", "minimax", "mistral", "qwen", "smollm2", "t5")]
CASES += [
    ("gpt2-merges", {"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", "eos_token": "</s>"}}),
    ("llama2", {"tokenizer_config.json": {"tokenizer_class": "LlamaTokenizer"}}),
    ("llama2-model", {"tokenizer_config.json": {"tokenizer_class": "LlamaTokenizer"}}),
    ("t5-model", {"tokenizer_config.json": {"tokenizer_class": "T5Tokenizer", "extra_ids": 3}}),
    ("gpt2", {"special_tokens_map.json": {"pad_token": {"content": "<old>", "lstrip": True}}}),
]


def export_make(programs, folder):
    recipe = {
        "output": str(folder / "run"),
        "model": {"config": CONFIG, "add_tokens": TOKENS},
        "tokenizer": "original",
        "data": {"sources": {"text": {"path": str(FIXTURES / "text.txt")}}},
        "curriculum": [{"steps": 1, "sequence_length": 8, "batch_size": 1, "learning_rate": 1e-3}],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    json_run(programs / "minx-train", folder / "recipe.yaml", "--threads=1")
    json_run(programs / "minx-convert", folder / "run", folder / "export", "--to", "hf")


def differences_find(programs, folder):
    expected = AutoTokenizer.from_pretrained(folder / "original")
    expected.add_tokens(TOKENS, special_tokens=True)
    exported = AutoTokenizer.from_pretrained(folder / "export")
    found = {"vocabulary": (exported.get_vocab(), expected.get_vocab())}
    found["special tokens"] = (exported.special_tokens_map, exported.special_tokens_map | expected.special_tokens_map)
    if (folder / "export/tokenizer.json").exists():
        alone = tokenizers.Tokenizer.from_file(str(folder / "export/tokenizer.json"))
        found["tokenizer.json"] = ([*map(alone.token_to_id, TOKENS)], expected.convert_tokens_to_ids(TOKENS))
    for text in TEXTS:
        (folder / "text.txt").write_text(text)
        ours = json_run(programs / "minx-data", "tokenize", folder / "run", "--file", folder / "text.txt")["ids"]
        found[f"MINX on {text!r}"] = (ours, expected.encode(text, add_special_tokens=False))
        found[f"the export on {text!r}"] = (exported.encode(text), expected.encode(text))
        found[f"decoding {text!r}"] = [each.decode(ours, skip_special_tokens=True) for each in (exported, expected)]
    return [name for name, (ours, theirs) in found.items() if ours != theirs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    programs = parser.parse_args().programs
    transformers.logging.set_verbosity_error()
    failures = 0
    for style, files in CASES:
        with tempfile.TemporaryDirectory() as temporary:
            original = shutil.copytree(FIXTURES / "tokenizers" / style, Path(temporary) / "original")
            for name, content in files.items():
                (original / name).write_text(json.dumps(content))
            export_make(programs, Path(temporary))
            differences = differences_find(programs, Path(temporary))
        failures += bool(differences)
        print(style, files or "", f"FAILED: {differences}" if differences else "agrees")
    raise SystemExit(f"{failures} tokenizers differ" if failures else 0)


if __name__ == "__main__":
    main()
