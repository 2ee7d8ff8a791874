"""Takes MINX and transformers through each case on one mock hub, and compares their caches in huggingface_hub."""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from hub_mock import MODEL, Hub

hub = Hub()
# huggingface_hub reads these as it is imported.
for variable in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))]:
    del os.environ[variable]
home = tempfile.TemporaryDirectory()
os.environ.update(HF_ENDPOINT=hub.address, HF_HOME=home.name, HF_HUB_DISABLE_XET="1", no_proxy="*")
os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_VERBOSITY="error", TRANSFORMERS_VERBOSITY="error")
huggingface_hub, torch, transformers = map(importlib.import_module, ["huggingface_hub", "torch", "transformers"])

MERGES = Path(__file__).resolve().parents[1] / "fixtures/tokenizers/gpt2-merges"
PROMPT = "the work, 2024"
TEMPLATE = "chat_template.jinja"
TOKENS = 8


def model_make(seed, shard_size="1GB"):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=512, n_embd=16, n_layer=1, n_head=2, initializer_range=1.0)
    config.bos_token_id = config.eos_token_id = 451
    tokenizer = transformers.GPT2Tokenizer.from_pretrained(MERGES)
    tokenizer.chat_template = f"{seed}: {{{{ messages[0].content }}}}"
    with tempfile.TemporaryDirectory() as folder:
        transformers.GPT2LMHeadModel(config).save_pretrained(folder, max_shard_size=shard_size)
        tokenizer.save_pretrained(folder)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


def their_reply(cache, offline=False):
    options = {"cache_dir": cache, "local_files_only": offline}
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, **options)
    chat = [{"role": "user", "content": PROMPT}]
    text = tokenizer.apply_chat_template(chat, tokenize=False) if tokenizer.chat_template else PROMPT
    inputs = tokenizer(text, return_tensors="pt")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(MODEL, **options)
    return loaded.generate(**inputs, max_new_tokens=TOKENS)[0, inputs.input_ids.shape[1] :].tolist()


def our_reply(cache, offline=False):
    chat = ["--chat"] if TEMPLATE in hub.commits[hub.main] else []
    command = [
        arguments.programs / "minx-generate",
        MODEL,
        *chat,
        "--prompt",
        PROMPT,
        f"--max-tokens={TOKENS}",
        "--json",
    ]
    environment = os.environ | {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": str(int(offline))}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if run.returncode:
        raise OSError(run.stderr)
    return json.loads(run.stdout)["ids"]


def refuse_once(part, status, headers):
    waiting = [(status, headers)]
    hub.refusal = lambda path: waiting.pop() if part in path and waiting else None


def a_first_download(reply, cache):
    return reply(cache)


def shards(reply, cache):
    hub.publish(model_make(1, shard_size="20KB"))
    return reply(cache)


def a_mirror_without_the_api(reply, cache):
    hub.has_api = False
    return reply(cache)


def a_mirror_with_plain_404s(reply, cache):
    hub.has_api, hub.is_terse = False, True
    return reply(cache)


def one_plain_404_from_a_proxy(reply, cache):
    refuse_once(TEMPLATE, 404, {})
    reply(cache)
    return reply(cache)


def a_cache_without_the_template(reply, cache):
    for name in without(hub.commits[hub.main], TEMPLATE):
        huggingface_hub.hf_hub_download(MODEL, name, cache_dir=cache)
    return reply(cache)


def only_vocab_json_and_merges_txt(reply, cache):
    files = without(hub.commits[hub.main], "tokenizer.json", "tokenizer_config.json", TEMPLATE)
    hub.publish(files | {path.name: path.read_bytes() for path in MERGES.iterdir()})
    return reply(cache)


def a_branch_that_has_moved(reply, cache):
    before = reply(cache)
    hub.publish(model_make(2))
    after = reply(cache)
    assert after != before
    return after


def status_503_with_a_whole_cache(reply, cache):
    reply(cache)
    hub.refusal = lambda path: (503, {})
    return reply(cache)


def status_429_with_a_rate_limit(reply, cache):
    """It outlasts the 8 s of MINX's plain retries."""
    end = time.time() + 10
    limit = '"resolvers";r=0;t={:.0f}'
    hub.refusal = lambda path: (429, {"RateLimit": limit.format(end + 1 - time.time())}) if time.time() < end else None
    return reply(cache)


def a_private_model(reply, cache):
    hub.token = "hf_secret"
    with mock.patch.dict(os.environ, HF_TOKEN=hub.token):
        return reply(cache)


def no_implicit_token(reply, cache):
    with (
        mock.patch.dict(os.environ, HF_TOKEN="hf_secret", HF_HUB_DISABLE_IMPLICIT_TOKEN="1"),
        mock.patch.object(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
    ):
        ids = reply(cache)
    assert hub.tokens_seen == 0
    return ids


def both_clients_at_once(reply, cache):
    with ThreadPoolExecutor(4) as pool:
        others = [pool.submit(our_reply, cache) for _ in range(4 if reply is our_reply else 0)]
        ids = their_reply(cache)
    assert all(other.result() == ids for other in others)
    return ids


CASES = [a_first_download, shards, a_mirror_without_the_api, a_mirror_with_plain_404s, one_plain_404_from_a_proxy]
CASES += [a_cache_without_the_template, only_vocab_json_and_merges_txt, a_branch_that_has_moved]
CASES += [status_503_with_a_whole_cache, status_429_with_a_rate_limit, a_private_model, no_implicit_token]
CASES += [both_clients_at_once]


def cache_read(cache):
    scan = huggingface_hub.scan_cache_dir(cache)
    found = {name: huggingface_hub.try_to_load_from_cache(MODEL, name, cache) for name in hub.commits[hub.main]}
    return {
        "warnings": [str(warning) for warning in scan.warnings],
        "unfinished": [path.name for path in cache.rglob("*.incomplete")],
        "revisions": {
            revision.commit_hash: (revision.refs, {file.file_name: file.blob_path.name for file in revision.files})
            for repository in scan.repos
            for revision in repository.revisions
        },
        "files": {name: isinstance(path, str) and Path(path).read_bytes() for name, path in found.items()},
        "transformers offline": their_reply(cache, offline=True),
        "MINX offline": our_reply(cache, offline=True),
    }


def case_run(case, reply, files):
    hub.reset()
    hub.publish(files)
    with tempfile.TemporaryDirectory() as cache:
        ids = case(reply, Path(cache))
        assert hub.storage_tokens == 0
        hub.refusal = lambda path: (400, {})
        return {"reply": ids} | cache_read(Path(cache))


def case_judge(case, files):
    try:
        theirs = case_run(case, their_reply, files)
        ours = case_run(case, our_reply, files)
    except (OSError, AssertionError) as failure:
        return f"FAILS: {failure!r:.300}"
    differences = [key for key in theirs if ours[key] != theirs[key]]
    differences += [] if ours["files"] == hub.commits[hub.main] else ["the hub's files"]
    differences += [] if ours["reply"] == ours["transformers offline"] else ["the reply offline"]
    return f"DIFFERS in {', '.join(differences)}" if differences else "same"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    arguments = parser.parse_args()
    print(f"huggingface_hub {huggingface_hub.__version__}, transformers {transformers.__version__}")
    published = model_make(1)
    verdicts = []
    for each in CASES:
        verdicts.append(case_judge(each, published))
        print(f"{each.__name__.replace('_', ' '):34}{verdicts[-1]}", flush=True)
    sys.exit(set(verdicts) != {"same"})
