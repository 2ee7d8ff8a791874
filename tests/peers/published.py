"""Runs published models by their hub names in MINX and in transformers, and fine-tunes and exports one."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import published_t5
import published_vit
import torch
from families import PROJECT, json_run, model_load, tensors_equal
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoTokenizer

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "google/flan-t5-small"]
MODELS += ["google/vit-base-patch16-224"]
PROMPTS = ["The capital of France is", "def fibonacci(n):\n", "Grüße aus 東京! In 1969,"]
TOKENS = 40
UNUSED = (".attn.bias", "EncDecAttention.relative_attention_bias.weight")


def greedy_agrees(programs, name, prompt, chat):
    tokenizer, model = AutoTokenizer.from_pretrained(name), model_load(name)
    reply = json_run(programs / "minx-generate", name, "--prompt", prompt, "--max-tokens", TOKENS, *["--chat"] * chat)
    messages = [{"role": "user", "content": prompt}]
    ids = (tokenizer.apply_chat_template(messages, add_generation_prompt=True) if chat else tokenizer(prompt))[
        "input_ids"
    ]
    expected = model.generate(torch.tensor([ids]), max_new_tokens=TOKENS, do_sample=False)[0, len(ids) :].tolist()
    return reply["ids"] == expected and reply["text"] == tokenizer.decode(expected, skip_special_tokens=True)


def round_trip(programs, name, folder):
    """GNU time starts the conversion, since a child of this process would inherit its peak."""
    peaks = []
    for source, target in [(name, "checkpoint"), (folder / "checkpoint", "hf")]:
        command = ["time", "-f", "%M", programs / "minx-convert", source, folder / target, "--to", target]
        peaks.append(int(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()[-1]))
    original = load_file(hf_hub_download(name, "model.safetensors"))
    weights = {key: tensor for key, tensor in original.items() if not key.endswith(UNUSED)}
    largest = max(tensor.nbytes for tensor in weights.values()) / 2**20
    same = tensors_equal(weights, load_file(folder / "hf/model.safetensors"))
    return f"{len(weights)} tensors, the largest {largest:.0f} MiB; peak {max(peaks) / 1024:.0f} MiB", same


def fine_tune(programs, name, folder):
    recipe = {
        "output": str(folder / "run"),
        "model": {"from": name},
        "data": {"sources": {"text": {"path": str(PROJECT / "LICENSE")}}},
        "curriculum": [{"steps": 8, "sequence_length": 128, "batch_size": 2, "learning_rate": 1e-4}],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    json_run(
        "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, programs / "minx-train", folder / "recipe.yaml"
    )
    json_run(programs / "minx-convert", folder / "run", folder / "tuned", "--to", "hf")
    tokenizer = AutoTokenizer.from_pretrained(folder / "tuned")
    ids = tokenizer((PROJECT / "LICENSE").read_text(), return_tensors="pt")["input_ids"][:, :300].contiguous()
    with torch.no_grad():
        before, after = (model_load(each)(ids, labels=ids) for each in (name, folder / "tuned"))
    save_file({"input_ids": ids, "logits": after.logits}, folder / "expected.safetensors")
    error = json_run(
        programs / "minx-eval", folder / "run", "--inputs", folder / "expected.safetensors", "--tolerance=1"
    )["max_error"]
    size = after.logits.abs().max()
    same_template = tokenizer.chat_template == AutoTokenizer.from_pretrained(name).chat_template
    seen = f"loss {before.loss:.2f} to {after.loss:.2f}; logits up to {size:.0f} differ by {error:.1e}"
    return seen, after.loss < before.loss and error < 2e-5 * size and same_template


def rows_measure(programs, name, folder):
    if AutoConfig.from_pretrained(name).model_type == "vit":
        yield from published_vit.rows_measure(programs, name, folder)
        yield "To a checkpoint and back", *round_trip(programs, name, folder)
        return
    if AutoConfig.from_pretrained(name).is_encoder_decoder:
        yield from published_t5.greedy_rows(programs, name)
        yield "To a checkpoint and back", *round_trip(programs, name, folder)
        yield from published_t5.tuning_rows(programs, name, folder)
        return
    chats = [False] + [True] * bool(AutoTokenizer.from_pretrained(name).chat_template)
    agreements = [greedy_agrees(programs, name, prompt, chat) for prompt in PROMPTS for chat in chats]
    yield "Greedy tokens and text", f"{sum(agreements)} of {len(agreements)} prompts agree", all(agreements)
    yield "To a checkpoint and back", *round_trip(programs, name, folder)
    yield "Fine-tuned on 2 ranks, exported", *fine_tune(programs, name, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--model", action="append", help=f"default: {', '.join(MODELS)}")
    arguments = parser.parse_args()
    passed = True
    print("| Model | Check | Result | |\n|---|---|---|---|")
    for name in arguments.model or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            for check, seen, good in rows_measure(arguments.programs, name, Path(folder)):
                print(f"| {name} | {check} | {seen} | {'ok' if good else 'FAILED'} |", flush=True)
                passed &= bool(good)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
