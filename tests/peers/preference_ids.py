"""Checks that preference pairs and prompts get the ids that TRL's DPOTrainer and GRPOTrainer give them: conversations
on every chat template in TRL's wheel, and strings on the fixtures' tokenizers."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import trl
from chat_templates import (
    PROJECT,
    SYSTEM,
    THOUGHT,
    TOOLS,
    Template,
    TrainingDay,
    assistant,
    call,
    is_whole,
    result,
    user,
    words_train,
)
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils, logging
from trl import DPOTrainer, GRPOTrainer

LENGTH = 1 << 14
TOKENIZERS = ["gpt2", "llama2", "llama3", "minimax", "mistral", "qwen", "smollm2"]
OBJECTIVES = {"pairs": "dpo", "prompts": {"name": "grpo", "reward": {"command": ["true"]}}}


def pair(prompt, chosen, rejected, **more):
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected} | more


EARLIER = [SYSTEM, user("b"), assistant("b"), user("b2")]
CHAT_PAIRS = {
    "explicit": pair([user("a")], [assistant("a")], [assistant("a2")]),
    "implicit": {"chosen": [*EARLIER, assistant("b3")], "rejected": [*EARLIER, assistant("b4")]},
    "reasoning": pair([user("c")], [assistant("c", "c1")], [THOUGHT]),
    "variables": pair(
        [user("d")], [assistant("d")], [assistant("d2")], chat_template_kwargs={"enable_thinking": False}
    ),
    "tools": pair([user("e")], [call("e"), result("e"), assistant("e2")], [assistant("e3")], tools=TOOLS),
}
CHAT_PROMPTS = {"one turn": {"prompt": [user("a")]}, "several turns": {"prompt": EARLIER}}


def string_pairs(tokenizer):
    return {
        "explicit": pair("The sky is", " blue.", " green."),
        "a token across the join": pair("The sky is ", "the limit", "there"),
        "one on the rejected side alone": pair("This is th", " end", "e end"),
        "implicit": {"chosen": "Human: Why?\n\nAssistant: So.", "rejected": "Human: Why?\n\nAssistant: No."},
        "one side starts the other": {"chosen": "Un café", "rejected": "Un café noir"},
        "an empty side": pair("Say nothing.", "", " Never!"),
        "BOS and EOS spelt out": pair(f"{tokenizer.bos_token or ''}One,", f" two{tokenizer.eos_token}", " three"),
    }


class OneRecord:
    """As much of a `datasets` table as DPOTrainer uses, without Arrow's merging of keys."""

    def __init__(self, record):
        self.record = record

    def __iter__(self):
        return iter([self.record])

    def map(self, function, fn_kwargs=None):
        return OneRecord(self.record | function(dict(self.record), **fn_kwargs or {}))


def their_ids(kind, tokenizer, record):
    trainer = SimpleNamespace(
        _tokenizer=tokenizer,
        processing_class=tokenizer,
        _is_vlm=False,
        environment_factories=None,
        tools=None,
        chat_template=None,
        chat_template_kwargs={},
    )
    if kind == "prompts":
        return {"prompt_ids": GRPOTrainer._tokenize_prompts(trainer, [record["prompt"]])[0][0]}
    table = DPOTrainer._prepare_dataset(trainer, OneRecord(record), tokenizer, SimpleNamespace(max_length=None), "")
    return {key: table.record[key] for key in ("prompt_ids", "chosen_ids", "rejected_ids")}


def our_ids(programs, folder, tokenizer_folder, kind, records):
    """The ids of all the records that MINX keeps, and its notices."""
    (folder / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    config = {"model_type": "llama", "vocab_size": 4096, "hidden_size": 16, "intermediate_size": 16}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": LENGTH}
    stage = {"steps": 1, "sequence_length": LENGTH, "batch_size": len(records), "learning_rate": 1}
    recipe = {
        "model": {"config": config},
        "tokenizer": str(tokenizer_folder),
        "data": {"cache": "cache", "sources": {"records": {"path": "records.jsonl", "on_error": "skip"}}},
        "curriculum": [stage | {"objective": OBJECTIVES[kind]}],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    command = [programs / "minx-data", "batch", folder / "recipe.yaml", "--json", "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    kept = [] if done.returncode else json.loads(done.stdout)[kind]
    return [{key: ids for key, ids in record.items() if key != "record"} for record in kept], done.stderr


def renders_whole(template, record):
    """Whether TRL sees all of a record. Where it does not, MINX reshapes the messages or refuses them."""
    prompt, options = record.get("prompt", []), record.get("chat_template_kwargs", {})
    chats = [(prompt + record[side], False) for side in ("chosen", "rejected") if side in record]
    for messages, asks in [*chats, (prompt or EARLIER, True)]:
        text = template.apply(messages, record.get("tools"), add_generation_prompt=asks, **options)
        if not text or not is_whole(messages, text):
            return False
    return True


def compare(programs, folder, name, tokenizer, kind, cases):
    """Counts the cases by outcome."""
    outcomes = Counter()
    ours, notices = our_ids(programs, folder, tokenizer.name_or_path or folder / "tokenizer", kind, cases.values())
    for case, record in cases.items():
        theirs = their_ids(kind, tokenizer, record)
        outcomes[f"{kind} with TRL's ids" if theirs in ours else "wrong"] += 1
        if theirs not in ours:
            shown = [[tokenizer.decode(ids)[-80:] for ids in each.values()] for each in (theirs, *ours)]
            print(f"{name}, {case}: TRL has {shown[0]}, and MINX {shown[1:]}; {notices}", flush=True)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--only", default="*", help="a glob of the templates' names")
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    paths = sorted((Path(trl.__file__).parent / "chat_templates").glob(f"{arguments.only}.jinja"))
    words, outcomes = words_train(), Counter()
    for path in paths:
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(chat_template_utils, "datetime", TrainingDay):
            template = Template(path, words, Path(folder))
            for kind, cases in (("pairs", CHAT_PAIRS), ("prompts", CHAT_PROMPTS)):
                whole = {case: record for case, record in cases.items() if renders_whole(template, record)}
                outcomes["that TRL rejects or partly loses"] += len(cases) - len(whole)
                outcomes += compare(arguments.programs, Path(folder), path.stem, template.tokenizer, kind, whole)
    for name in TOKENIZERS:
        tokenizer = AutoTokenizer.from_pretrained(PROJECT / "tests/fixtures/tokenizers" / name)
        pairs = string_pairs(tokenizer)
        prompts = {case: {"prompt": record["prompt"]} for case, record in pairs.items() if "prompt" in record}
        with tempfile.TemporaryDirectory() as folder:
            for kind, cases in (("pairs", pairs), ("prompts", prompts)):
                outcomes += compare(arguments.programs, Path(folder), name, tokenizer, kind, cases)
    print(f"{len(paths)} templates and {len(TOKENIZERS)} tokenizers")
    for outcome in sorted({*outcomes, "wrong"}):
        print(f"{outcomes[outcome]:6}  {outcome}")
    sys.exit(1 if outcomes["wrong"] or not paths else 0)


if __name__ == "__main__":
    main()
