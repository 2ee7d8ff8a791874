"""Trains tiny models with tokenizers that are not their family's, and checks that transformers reads each export's
prompt as MINX does and generates the same tokens."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import transformers
from families import PROJECT, json_run
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoProcessor, AutoTokenizer

FIXTURES = PROJECT / "tests/fixtures"
PROMPT = " Licensed  under the\n\n1. cafe\u0301 2024.\n"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
EXPERTS = SIZES | {"num_local_experts": 4, "num_experts_per_tok": 2, "output_router_logits": True}
CONFIGS = {
    "llama": SIZES | {"pad_token_id": 5000},
    "mistral": SIZES,
    "qwen2": SIZES,
    "qwen3": SIZES,
    "mixtral": EXPERTS,
    "minimax_m2": EXPERTS,
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 2},
    "t5": {"d_model": 32, "d_ff": 48, "d_kv": 16, "num_layers": 1, "num_heads": 2, "tie_word_embeddings": False},
}
# Each is a style of tests/fixtures/tokenizers, and the class that its settings name in the place of their own.
TOKENIZERS = [("bytes", None), ("llama2", "LlamaTokenizer"), ("smollm2", "GPT2Tokenizer"), ("llama2-model", None)]
TOKENIZERS += [("t5", "T5Tokenizer"), ("t5-model", None), ("llama3", None)]


def tokenizer_make(style, name, folder):
    if style == "bytes":
        return style
    shutil.copytree(FIXTURES / "tokenizers" / style, folder / "tokenizer")
    if name:
        settings = {"tokenizer_class": name, "eos_token": "</s>", "extra_ids": 0}
        (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder / "tokenizer")


def export_make(programs, recipe, folder):
    (folder / "recipe.yaml").write_text(json.dumps(recipe | {"output": str(folder / "run")}))
    json_run(programs / "minx-train", folder / "recipe.yaml", "--threads=1")
    json_run(programs / "minx-convert", folder / "run", folder / "export", "--to", "hf")


def replies_agree(programs, family, folder):
    """The log-probabilities show a prompt that was read otherwise, even where the tokens happen to agree."""
    tokenizer = AutoTokenizer.from_pretrained(folder / "export")
    model = (AutoModelForSeq2SeqLM if family == "t5" else AutoModelForCausalLM).from_pretrained(folder / "export")
    messages = [{"role": "user", "content": PROMPT}]
    prompts = [([], tokenizer(PROMPT, return_tensors="pt"))]
    if family != "t5":
        prompts += [
            (["--chat"], tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt"))
        ]
    for options, inputs in prompts:
        result = model.generate(**inputs, max_new_tokens=8, output_logits=True, return_dict_in_generate=True)
        ids = result.sequences[0, -len(result.logits) :].tolist()
        first = result.logits[0][0].log_softmax(-1)[ids[0]].item()
        for source in ("run", "export"):
            command = [programs / "minx-generate", folder / source, "--prompt", PROMPT, "--max-tokens", 8, *options]
            ours = json_run(*command, "--threads=1")
            if ours["ids"] != ids or abs(ours["logprobs"][0] - first) > 1e-5:
                return False
    return True


def family_check(programs, family, tokenizer, folder):
    source = FIXTURES / ("models/pairs.jsonl" if family == "t5" else "text.txt")
    spread = {} if family == "t5" else {"initializer_range": 0.3}
    recipe = {
        "model": {"config": {"model_type": family, "vocab_size": 640} | CONFIGS[family] | spread},
        "tokenizer": tokenizer_make(*tokenizer, folder),
        "data": {"chat_template": TEMPLATE, "sources": {"text": {"path": str(source)}}},
        "curriculum": [{"steps": 1, "sequence_length": 128, "batch_size": 1, "learning_rate": 1e-3}],
    }
    export_make(programs, recipe, folder)
    return replies_agree(programs, family, folder)


def llava_check(programs, folder):
    """A processor prefers chat_template.json to every other file."""
    start = shutil.copytree(FIXTURES / "models/llava", folder / "start")
    own = (start / "chat_template.jinja").read_text()
    (start / "chat_template.jinja").unlink()
    (start / "chat_template.json").write_text(json.dumps({"chat_template": own}))
    trained = own + "{# trained #}"
    recipe = {
        "model": {"from": str(start)},
        "data": {"chat_template": trained, "sources": {"tints": {"path": str(FIXTURES / "models/captions.jsonl")}}},
        "curriculum": [{"steps": 1, "sequence_length": 71, "batch_size": 1, "learning_rate": 1e-3}],
    }
    export_make(programs, recipe, folder)
    return AutoProcessor.from_pretrained(folder / "export").chat_template == trained


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--families", nargs="*", default=list(CONFIGS))
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    results = {}
    for family in arguments.families:
        for tokenizer in TOKENIZERS:
            with tempfile.TemporaryDirectory() as folder:
                results[f"{family} with {tokenizer[0]}"] = family_check(
                    arguments.programs, family, tokenizer, Path(folder)
                )
    with tempfile.TemporaryDirectory() as folder:
        results["llava's template"] = llava_check(arguments.programs, Path(folder))
    failed = [name for name, passed in results.items() if not passed]
    print(f"{len(results) - len(failed)} of {len(results)} exports agree", *failed, sep="\nFAILED: ")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
