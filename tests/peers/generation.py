"""Compares greedy replies under drawn generation configs with transformers', in minx-generate and minx-serve."""

import argparse
import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import requests
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (AutoModelForCausalLM, "The cat sat on the mat. The cat sat on"),
    "google/flan-t5-small": (AutoModelForSeq2SeqLM, "Write a long story about a cat and a dog."),
}
TOKENS = 16


def keys_draw(rng, tokenizer, lead, reply):
    """A value for each key, made from the tokens of the plain reply so that it is likely to matter."""
    sequence = lead + reply
    at = rng.randrange(len(lead), len(sequence))
    spelt = tokenizer.decode(sequence[at - 1 : at + 1])
    return {
        "suppress_tokens": rng.sample(reply, 2),
        "bad_words_ids": [sequence[at - 1 : at + 1], [tokenizer.eos_token_id]],
        "stop_strings": [spelt[1:-1] or spelt],
        "no_repeat_ngram_size": rng.randint(1, 2),
        "repetition_penalty": rng.uniform(1.3, 2),
        "begin_suppress_tokens": reply[:1],
        "sequence_bias": [[sequence[at - 1 : at + 1], -20.0], [reply[-1:], 1.5]],
        "forced_eos_token_id": tokenizer.eos_token_id,
        "forced_bos_token_id": max(reply) + 1,
        "min_new_tokens": rng.randint(4, TOKENS),
        "min_length": len(lead) + rng.randint(4, TOKENS),
    }


def configs_draw(rng, tokenizer, lead, reply, mixtures):
    """Each key alone, and then mixtures. A minimum length gets an end token that comes early."""
    for index, key in enumerate([*keys_draw(rng, tokenizer, lead, reply), *[None] * mixtures]):
        keys = keys_draw(random.Random(index), tokenizer, lead, reply)
        config = {name: keys[name] for name in ([key] if key else rng.sample(list(keys), 4))}
        if config.keys() & {"min_new_tokens", "min_length"}:
            config["eos_token_id"] = [reply[1], tokenizer.eos_token_id]
        yield config


def served(programs, folder, prompt):
    command = [programs / "minx-serve", folder, "--port", "0", "--max-context", "64", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            body = {"prompt": prompt, "temperature": 0, "return_token_ids": True}
            return requests.post(f"{url}/v1/completions", json=body).json()["choices"][0]["token_ids"]
        finally:
            server.terminate()


def generated(programs, folder, prompt):
    command = [programs / "minx-generate", folder, "--prompt", prompt, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["ids"]


def model_check(programs, folder, name, mixtures):
    kind, prompt = MODELS[name]
    source = snapshot_download(name, allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"])
    shutil.copytree(source, folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = kind.from_pretrained(folder, dtype="float32")
    inputs = tokenizer(prompt, return_tensors="pt")
    path = folder / "generation_config.json"
    published = json.loads(path.read_text()) | {"max_new_tokens": TOKENS}
    lead = [published["decoder_start_token_id"]] if model.config.is_encoder_decoder else inputs.input_ids[0].tolist()

    def expected(config):
        path.write_text(json.dumps(published | config))
        model.generation_config = GenerationConfig.from_pretrained(folder)
        return model.generate(**inputs, tokenizer=tokenizer)[0, len(lead) :].tolist()

    plain = expected({})
    configs = list(configs_draw(random.Random(0), tokenizer, lead, plain, mixtures))
    changed = wrong = 0
    for config in configs:
        theirs = expected(config)
        ours = [generated(programs, folder, prompt), served(programs, folder, prompt)]
        changed += theirs != plain
        if ours != [theirs, theirs]:
            wrong += 1
            print(f"DIFFERS: {config}: {ours} against {theirs}")
    print(f"{name}: {len(configs)} configs, of which {changed} change the reply; {wrong} differ from transformers")
    return not wrong and changed > len(configs) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--mixtures", type=int, default=9, help="configs of four keys, for each model")
    parser.add_argument("--model", choices=MODELS, action="append", help="by default all")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    print(f"transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        names = arguments.model or MODELS
        results = [model_check(arguments.programs, Path(scratch, name), name, arguments.mixtures) for name in names]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
