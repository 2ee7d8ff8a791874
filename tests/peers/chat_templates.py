"""Checks the ids and loss masks of conversations on every chat template in TRL's wheel, against transformers."""

import argparse
import copy
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils, logging

PROJECT = Path(__file__).resolve().parents[2]
LENGTH = 1 << 16
IGNORED = -100
BOS, EOS = "<s>", "</s>"
# The wheel has no tokenizers, so whatever a template spells like a special token becomes one.
SPECIAL = re.compile(r"<[|\uff5c][^<>\s'\"{}]{1,40}>|<\w+\|>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_\w+>|</assistant>")
ROLES = [f"<|{role}|>" for role in ("system", "user", "assistant", "tool")]
# Every text has a word that tells who wrote it: ZA for the assistant, ZO for the others.
WORD = re.compile(r"Z([AO])\w*?Z")
PARAMETERS = {"type": "object", "properties": {"port": {"type": "string", "description": "ZOportZ"}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "ZOtideZ", "parameters": PARAMETERS}}]


def user(word):
    return {"role": "user", "content": f"Say ZO{word}Z."}


def assistant(word, reasoning=None):
    thoughts = dict.fromkeys(("reasoning_content", "thinking"), f"So ZA{reasoning}Z.") if reasoning else {}
    return {"role": "assistant", "content": f"ZA{word}Z, é."} | thoughts


def call(*words, content="", reasoning=None):
    functions = [{"name": "tide", "arguments": {"port": f"ZA{word}Z", "days": 3}} for word in words]
    calls = [{"id": f"call0000{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
    return assistant("", reasoning) | {"content": content, "tool_calls": calls}


def result(word, number=0):
    return {"role": "tool", "name": "tide", "tool_call_id": f"call0000{number}", "content": f"ZO{word}Z m"}


SYSTEM = {"role": "system", "content": "Be ZOsystemZ."}
THOUGHT = {"role": "assistant", "content": "<think>\nSo ZAthoughtZ.\n</think>\n\nZAafterZ."}
CASES = {
    "one turn": [user("a"), assistant("a")],
    "system": [SYSTEM, user("b"), assistant("b")],
    "several turns": [user("c"), assistant("c"), user("c2"), assistant("c2"), user("c3"), assistant("c3")],
    "a last question": [user("d"), assistant("d"), user("d2")],
    "reasoning": [user("e"), assistant("e", "e1"), user("e2"), assistant("e2", "e3")],
    "reasoning in content": [user("f"), THOUGHT, user("f2"), dict(THOUGHT)],
    "tools unused": [user("g"), assistant("g")],
    "tools: a last call": [user("h"), call("h")],
    "tools: a result": [SYSTEM, user("i"), call("i"), result("i"), assistant("i2"), user("i3"), assistant("i3")],
    "tools: two calls": [user("j"), call("j", "j2"), result("j"), result("j2", 1), assistant("j3")],
    "tools: words and a call": [user("k"), call("k", content="ZAk1Z."), result("k"), assistant("k2")],
    "tools: reasoning": [
        user("l"),
        call("l", reasoning="l1"),
        result("l"),
        call("l2"),
        result("l2"),
        assistant("l3", "l4"),
    ],
}


class TrainingDay(datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2024, 7, 26)


def variants(messages):
    """The conversation as written, and then in the other shapes that a template may demand."""
    for in_parts in (False, True):
        for null_content in (False, True):
            for text_arguments in (False, True):
                shaped = copy.deepcopy(messages)
                for message in shaped:
                    for made in message.get("tool_calls", []) if text_arguments else []:
                        made["function"]["arguments"] = json.dumps(made["function"]["arguments"])
                    if null_content and not message["content"]:
                        message["content"] = None
                    elif in_parts:
                        message["content"] = [{"type": "text", "text": message["content"]}]
                yield shaped


def is_whole(messages, text):
    """Whether every message and every call shows, and none in Python's notation."""
    wanted = [
        [made["function"]["arguments"]["port"] for made in m["tool_calls"]]
        if "tool_calls" in m
        else [list(WORD.finditer(m["content"]))[-1][0]]
        for m in messages
    ]
    return all(word in text for words in wanted for word in words) and not re.search(
        r"\{'(port|type)': '(ZA|text)", text
    )


class Template:
    def __init__(self, path, words, folder):
        self.source, self.folder = path.read_text(), folder
        self.has_tags = bool(re.search(r"\{%-?\s*generation\s*-?%\}", self.source))
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(words), bos_token=BOS, eos_token=EOS
        )
        self.specials = {*SPECIAL.findall(self.source), *ROLES}
        self.tokenizer.add_tokens(sorted(self.specials), special_tokens=True)
        self.specials |= {BOS, EOS}
        self.tokenizer.chat_template = self.source
        self.tokenizer.save_pretrained(folder / "tokenizer")

    def apply(self, messages, tools, **options):
        try:
            # apply_chat_template drops a null content, without which DeepSeek's templates lose their calls.
            if any(message["content"] is None for message in messages) and "tokenize" not in options:
                compiled = chat_template_utils._compile_jinja_template(self.source)
                return compiled.render(messages=messages, tools=tools, bos_token=BOS, eos_token=EOS, **options)
            return self.tokenizer.apply_chat_template(messages, tools=tools, **{"tokenize": False} | options)
        except Exception:  # a template raises what it likes
            return None

    def reference(self, messages, tools):
        """The first shape that transformers renders whole, with its text."""
        for shaped in variants(messages):
            text = self.apply(shaped, tools)
            if text and is_whole(messages, text):
                return shaped, text
        return None, None

    def prepare(self, programs):
        """Each conversation that MINX keeps, as its ids and mask."""
        records = [{"messages": m, "tools": TOOLS if name.startswith("tools") else None} for name, m in CASES.items()]
        (self.folder / "chats.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        config = {"model_type": "llama", "vocab_size": 4096, "hidden_size": 16, "intermediate_size": 16}
        config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": LENGTH}
        recipe = {
            "model": {"config": config},
            "tokenizer": "./tokenizer",
            "data": {"cache": "cache", "sources": {"chats": {"path": "chats.jsonl", "on_error": "skip"}}},
            "curriculum": [{"steps": 1, "sequence_length": LENGTH, "batch_size": 1, "learning_rate": 1}],
        }
        (self.folder / "recipe.yaml").write_text(json.dumps(recipe))
        command = [programs / "minx-data", "batch", self.folder / "recipe.yaml", "--json", "--threads", "1"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.notices = done.stderr
        if done.returncode:
            return []
        batch = json.loads(done.stdout)
        ids, targets, positions = (batch[key][0] for key in ("input_ids", "targets", "positions"))
        starts = [i for i, position in enumerate(positions) if not position] + [len(ids)]
        rows = [(ids[a:b], [False] + [t != IGNORED for t in targets[a : b - 1]]) for a, b in itertools.pairwise(starts)]
        return [row for row in rows if any(row[1])]

    def show(self, ids, mask):
        edges = [
            "«" if now and not before else "»" if before and not now else ""
            for before, now in zip([0, *mask], mask, strict=False)
        ]
        return "".join(edge + self.tokenizer.decode([i]) for edge, i in zip(edges, ids, strict=False)) + "»" * mask[-1]

    def turn_fault(self, messages, tools, text, counts):
        """What is wrong with a mask, by character, that no tags decide. It knows only the words and the prompts."""
        words = list(WORD.finditer(text))
        for word in words:
            if set(counts[word.start() : word.end()]) != {word[1] == "A"}:
                return f"{word[0]} has the wrong mask"
        for stretch in re.finditer("1+", "".join("01"[count] for count in counts)):
            inside = text[stretch.start() : stretch.end()]
            if not WORD.search(inside) and "tool_calls" not in str(messages):
                return f"{inside!r} counts, and is nobody's"
            if stretch.end() < len(text) and not inside.endswith(tuple(self.specials)):
                return f"{inside!r} ends in no special token"
        for turn, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            asked = self.apply(messages[:turn], tools, add_generation_prompt=True)
            if asked and text.startswith(asked):
                if counts[len(asked) - 1] and not str(message["content"]).startswith("<think>"):
                    return f"the prompt for message {turn} counts"
                if "tool_calls" in message and not counts[len(asked)]:
                    return f"the opening of the call in message {turn} does not count"
            answered = self.apply(messages[: turn + 1], tools)
            if answered and text.startswith(answered):
                last = list(WORD.finditer(answered))[-1].end()
                left = "".join(c for c, count in zip(answered[last:], counts[last:], strict=False) if not count).strip()
                prompt = self.apply(messages[:1], tools, add_generation_prompt=True) or ""
                if left not in ("", EOS) and not prompt.strip().endswith(left):
                    return f"{left!r}, at the end of message {turn}, does not count"
        return None

    def judge(self, name, kept):
        """An outcome, and a fault or None."""
        tools = TOOLS if name.startswith("tools") else None
        own = WORD.search(next(m for m in CASES[name] if m["role"] == "user")["content"])[0]
        ids, mask = next((row for row in kept if own in self.tokenizer.decode(row[0])), (None, None))
        messages, text = self.reference(CASES[name], tools)
        if text is None:
            return "refused", ids and f"is kept, though transformers fails or loses part: {self.show(ids, mask)!r}"
        if ids is None:
            return "wrong", f"is refused: {self.notices}"
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        size = len(encoded.input_ids)
        has_end = ids[size:] == [self.tokenizer.eos_token_id] and mask[-1] and mask[-2]
        if ids[:size] != encoded.input_ids or not (len(ids) == size or has_end):
            return "wrong", f"has other ids: {self.tokenizer.decode(ids)!r} for {text!r}"
        if self.has_tags:
            theirs = self.apply(messages, tools, tokenize=True, return_dict=True, return_assistant_tokens_mask=True)
            wanted = [bool(flag) for flag in theirs["assistant_masks"]]
            fault = mask[1:size] != wanted[1:] and f"transformers has {self.show(ids[:size], wanted)[-600:]!r}"
        else:
            counts = [False] * len(text)
            for (first, end), flag in zip(encoded.offset_mapping, mask, strict=False):
                counts[first:end] = [flag] * (end - first)
            fault = self.turn_fault(messages, tools, text, counts)
        outcome = ("tags" if self.has_tags else "no tags") + (", with the end token added" if has_end else "")
        return outcome, fault and f"{fault}: {self.show(ids, mask)[-600:]!r}"


def words_train():
    """A byte-level BPE, so that tokens span the edges of turns as they do in real models."""
    words = Tokenizer(models.BPE())
    words.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    words.train_from_iterator([(PROJECT / "LICENSE").read_text(), json.dumps(CASES)], trainer)
    return words.to_str()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--only", default="*", help="a glob of the templates' names")
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    paths = sorted((Path(find_spec("trl").origin).parent / "chat_templates").glob(f"{arguments.only}.jinja"))
    words, outcomes, tagged = words_train(), Counter(), 0
    for path in paths:
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(chat_template_utils, "datetime", TrainingDay):
            template = Template(path, words, Path(folder))
            kept = template.prepare(arguments.programs)
            tagged += template.has_tags
            for name in CASES:
                outcome, fault = template.judge(name, kept)
                outcomes["wrong" if fault else outcome] += 1
                if fault:
                    print(f"{path.stem}, {name}: {fault}", flush=True)
    print(f"{len(paths)} templates, {tagged} with generation tags, and {len(CASES)} conversations")
    for outcome in sorted({*outcomes, "wrong"}):
        print(f"{outcomes[outcome]:6}  {outcome}")
    sys.exit(1 if outcomes["wrong"] or not paths else 0)


if __name__ == "__main__":
    main()
