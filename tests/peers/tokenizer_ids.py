"""Compares `minx-data tokenize` with AutoTokenizer or sentencepiece: ids, special ids and CPU time."""

import argparse
import contextlib
import json
import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
os.environ["TOKENIZERS_PARALLELISM"] = "false"
sys.path.append(str(PROJECT / "tests/fixtures/tokenizers"))

from huggingface_hub import hf_hub_download  # noqa: E402
from huggingface_hub.errors import EntryNotFoundError  # noqa: E402
from sentencepiece import SentencePieceProcessor  # noqa: E402
from styles import random_text, reference_open, styles_save  # noqa: E402
from tokenizers.models import BPE  # noqa: E402
from tokenizers.pre_tokenizers import ByteLevel  # noqa: E402
from transformers import AutoTokenizer  # noqa: E402

MODELS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
FILES = ["tokenizer.json", "tokenizer_config.json", "tokenizer.model", "spiece.model"]
FILES += ["special_tokens_map.json", "added_tokens.json"]
RUNS = ["a", "A", " ", "\n", "-", ".", "0", "世", "\u0301"]
REPEATS = 3


class Minx:
    def __init__(self, programs, folder, scratch):
        self.file = scratch / "text.txt"
        self.command = [programs / "minx-data", "tokenize", folder, "--file", self.file, "--json"]

    def run(self, text):
        """The result, and the CPU seconds of the whole process."""
        self.file.write_bytes(text.encode())
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        output = subprocess.run(self.command, stdout=subprocess.PIPE, check=True).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return json.loads(output), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def seconds(self, text):
        return min(self.run(text)[1] for _ in range(REPEATS))


def least_seconds(work, argument):
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work(argument)
        times.append(time.process_time() - start)
    return min(times)


def specials_agree(folder, result):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    frame = [result[key] for key in ("begin_token", "suffix_token") if result[key] is not None]
    return (tokenizer("").input_ids, tokenizer.eos_token_id, len(tokenizer)) == (
        frame,
        result["end_token"],
        result["vocabulary"],
    )


def paths_tie(model, ours, theirs):
    """SentencePiece sums Unigram scores in float32, so its versions choose differently among paths that nearly tie."""
    processor = SentencePieceProcessor(model_file=str(model))
    scores = [sum(map(processor.get_score, ids)) for ids in (ours, theirs)]
    return processor.decode(ours) == processor.decode(theirs) and math.isclose(*scores, rel_tol=1e-6)


def lossless(backend, text):
    """Without the characters that a byte-level vocabulary cannot spell. The library drops those; MINX refuses."""
    level = ByteLevel(add_prefix_space=False, use_regex=False)
    vocabulary = backend.get_vocab().keys()
    if "Ġ" not in vocabulary or not isinstance(backend.model, BPE):
        return text
    lost = [each for each in set(text) if not set(level.pre_tokenize_str(each)[0][0]) <= vocabulary]
    return text.translate(dict.fromkeys(map(ord, lost)))


def compare(name, folder, minx, texts):
    encode, _ = reference_open(folder)
    if (folder / "tokenizer.json").exists():
        backend = AutoTokenizer.from_pretrained(folder).backend_tokenizer
        backend.no_truncation()
        texts = {label: lossless(backend, text) for label, text in texts.items()}

        def encode(text):
            return backend.encode_batch_fast([text], add_special_tokens=False)[0].ids

    unigram_model = (folder / "spiece.model").exists() and not (folder / "tokenizer.json").exists()
    faults, ties = [], []
    for label, text in texts.items():
        ours, theirs = minx.run(text)[0]["ids"], encode(text)
        if ours != theirs:
            (ties if unigram_model and paths_tie(folder / "spiece.model", ours, theirs) else faults).append(label)
    if (folder / "tokenizer.json").exists() and not specials_agree(folder, minx.run("")[0]):
        faults.append("special ids")
    load = least_seconds(reference_open, folder)
    speeds = [(load + least_seconds(encode, texts[key])) / minx.seconds(texts[key]) for key in ("text", "code")]
    verdict = f"differs on {faults}" if faults else f"other paths of equal score on {ties}" if ties else "same ids"
    print(f"{name:38} {speeds[0]:5.1f}x {speeds[1]:5.1f}x {load / minx.seconds(''):5.1f}x  {verdict}", flush=True)
    return not faults


def folder_fetch(model):
    """By the files' names, since not every mirror of the hub can list them, or says why one is missing."""
    for name in FILES:
        with contextlib.suppress(EntryNotFoundError):
            hf_hub_download(model, name)
    return Path(hf_hub_download(model, "config.json")).parent


def folders_gather(models, scratch, texts):
    folders = {name: folder_fetch(name) for name in models}
    for name, folder in list(folders.items()):
        if (folder / "spiece.model").exists():
            alone = folders[f"{name} (spiece.model)"] = Path(tempfile.mkdtemp(dir=scratch))
            shutil.copy(folder / "spiece.model", alone)
    lines = (texts["text"] + texts["code"] + random_text(0, 20_000)).splitlines(keepends=True)
    return folders | {f"trained: {folder.name}": folder for folder in styles_save(scratch, lines, 16_000)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--text", type=Path, help="prose of a megabyte or so (default: the docs, repeated)")
    parser.add_argument("--models", nargs="*", default=MODELS, help="hub names")
    arguments = parser.parse_args()
    prose = [arguments.text] if arguments.text else sorted(PROJECT.glob("docs/**/*.md")) * 20
    texts = {
        "text": "".join(path.read_text() for path in prose),
        "code": "".join(path.read_text() for path in sorted(Path(argparse.__file__).parent.glob("[a-d]*.py"))),
        "unicode": random_text(1, 100_000),
    } | {f"a run of {run!r}": run * 200_000 for run in RUNS}
    print(f"{'':38} {'text':>6} {'code':>6} {'load':>6}  (the library's CPU time over MINX's, loading included)")
    with tempfile.TemporaryDirectory() as scratch:
        folders = folders_gather(arguments.models, Path(scratch), texts)
        same = [
            compare(name, folder, Minx(arguments.programs, folder, Path(scratch)), texts)
            for name, folder in folders.items()
        ]
    sys.exit(0 if all(same) else 1)


if __name__ == "__main__":
    main()
