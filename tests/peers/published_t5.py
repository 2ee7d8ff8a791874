"""The checks of published.py for a model whose encoder reads the prompt."""

import json
import re
import subprocess
import urllib.request

import torch
from families import PROJECT, json_run, model_load
from safetensors.torch import save_file
from transformers import AutoTokenizer

TOKENS = 40
LICENCE = " ".join((PROJECT / "LICENSE").read_text().split())
PROMPTS = [
    "translate English to German: The house is wonderful, isn't it?",
    "Answer the question. What is the boiling point of water?",
    "The <extra_id_0> walks in <extra_id_1> park\n",
    "Grüße aus 東京! In 1969,",
    "",
    "summarize: " + LICENCE[:1800],
]


def served_replies(programs, name):
    """All prompts in one request, so that they share their passes."""
    command = [programs / "minx-serve", name, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            body = {"prompt": PROMPTS, "max_tokens": TOKENS, "temperature": 0, "return_token_ids": True}
            with urllib.request.urlopen(address + "/v1/completions", json.dumps(body).encode()) as response:
                return [(choice["token_ids"], choice["text"]) for choice in json.load(response)["choices"]]
        finally:
            server.terminate()


def greedy_rows(programs, name):
    tokenizer, model = AutoTokenizer.from_pretrained(name), model_load(name)
    expected, generated = [], []
    for prompt in PROMPTS:
        ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=TOKENS, do_sample=False)[0, 1:]
        expected.append((ids.tolist(), tokenizer.decode(ids, skip_special_tokens=True)))
        reply = json_run(programs / "minx-generate", name, "--prompt", prompt, "--max-tokens", TOKENS)
        generated.append((reply["ids"], reply["text"]))
    for check, found in [("Greedy tokens and text", generated), ("The same, served", served_replies(programs, name))]:
        agreeing = sum(ours == theirs for ours, theirs in zip(found, expected, strict=True))
        yield check, f"{agreeing} of {len(PROMPTS)} prompts agree", agreeing == len(PROMPTS)


def recipe_write(name, folder, pairs):
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    recipe = {
        "output": str(folder / "run"),
        "model": {"from": name, "config": {"dropout_rate": 0}},
        "data": {"sources": {"pairs": {"path": "pairs.jsonl"}}},
        "curriculum": [
            {"steps": 8, "sequence_length": 64, "encoder_length": 160, "batch_size": 1, "learning_rate": 3e-4}
        ],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def tuning_rows(programs, name, folder):
    """The pairs fit one row, so the first step's loss is transformers' on its own padded batch of them."""
    words = LICENCE.split()
    pairs = [
        {"prompt": " ".join(words[at : at + 9 + at // 20]), "completion": " ".join(words[at + 4 : at : -1])}
        for at in range(20, 120, 20)
    ]
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    json_run(*launcher, programs / "minx-train", recipe_write(name, folder, pairs), "--set=parallel.tensor=2")
    json_run(programs / "minx-convert", folder / "run", folder / "tuned", "--to", "hf")
    tokenizer, tuned = AutoTokenizer.from_pretrained(folder / "tuned"), model_load(folder / "tuned")
    prompts, completions = ([pair[key] for pair in pairs] for key in ("prompt", "completion"))
    batch = tokenizer(prompts, text_target=completions, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    probe = {
        key: tokenizer(text, return_tensors="pt")["input_ids"]
        for key, text in [("input_ids", LICENCE[:1500]), ("decoder_input_ids", LICENCE[:900])]
    }
    with torch.no_grad():
        before, after = model_load(name)(**batch).loss, tuned(**batch).loss
        logits = tuned(**probe).logits
    first = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[0])["loss"]
    yield "The first step's loss", f"{first:.2f}, off by {abs(first - before):.1e}", abs(first - before) < 1e-4
    save_file(probe | {"logits": logits}, folder / "expected.safetensors")
    error = json_run(
        programs / "minx-eval", folder / "run", "--inputs", folder / "expected.safetensors", "--tolerance=1"
    )["max_error"]
    size = logits.abs().max()
    seen = f"loss {before:.2f} to {after:.2f}; logits up to {size:.0f} differ by {error:.1e}"
    yield "Fine-tuned on 2 ranks, exported", seen, after < before and error < 2e-5 * size
