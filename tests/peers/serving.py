"""Uses minx-serve through the openai client, Prometheus's parser and lm-evaluation-harness."""

import argparse
import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

import lm_eval
import openai
import requests
from lm_eval.tasks import TaskManager
from prometheus_client.parser import text_string_to_metric_families
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "peers"
CONTEXT = 512
TOLERANCE = 1e-3
MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "Say hello in Japanese, with an emoji."}]}]
# Written by a model for this check. The first choice is the right one.
QUESTIONS = [
    ("What do bees make?", "Honey", "Gravel", "Woollen socks"),
    ("What is frozen water called?", "Ice", "Steam", "Sand"),
    ("How many legs has a spider?", "Eight", "Six", "Three and a half"),
    ("Which city is the capital of Japan?", "Tokyo (東京)", "Zürich", "São Paulo"),
    ("What is 7 times 8?", "56", "54", "78"),
    ("Which planet is nearest to the sun?", "Mercury", "Venus", "Neptune"),
    ("What does a thermometer measure?", "Temperature", "Distance", "The loudness of a sound"),
    ("Which of these is a metal?", "Copper", "Oak", "Granite"),
]
ASKING = "Question: {{question}}\nAnswer:"
TASKS = {
    "choosing": {
        "output_type": "multiple_choice",
        "doc_to_text": ASKING,
        "doc_to_choice": "choices",
        "doc_to_target": 0,
    },
    "predicting": {"output_type": "loglikelihood", "doc_to_text": ASKING, "doc_to_target": " {{choices[0]}}"},
    "reading": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "question"},
    "answering": {
        "output_type": "generate_until",
        "doc_to_text": ASKING,
        "doc_to_target": "{{choices[0]}}",
        "generation_kwargs": {"until": [".", "\n\n"], "max_gen_toks": 12, "do_sample": False},
    },
}


@contextlib.contextmanager
def server_run(programs, *options):
    command = [programs / "minx-serve", MODEL, "--port", "0", "--max-context", str(CONTEXT), "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()
    assert server.returncode == 0


def raises(kind, code, call, **arguments):
    try:
        call(**arguments)
    except kind as error:
        return error.code == code
    return False


def client_rows(url):
    # The client then checks every answer against its types.
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, _strict_response_validation=True)
    yield "models", MODEL, [model.id for model in [*client.models.list(), client.models.retrieve(MODEL)]] == [MODEL] * 2

    chat = {"model": MODEL, "messages": MESSAGES, "seed": 3, "n": 2, "max_completion_tokens": 24}
    chat |= {"logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**chat)
    with client.chat.completions.stream(**chat, stream_options={"include_usage": True}) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        joined = stream.current_completion_snapshot
    same = [(c.message.content, c.logprobs, c.finish_reason) for c in whole.choices] == [
        (c.message.content, c.logprobs, c.finish_reason) for c in joined.choices
    ]
    same &= chunks[-1].usage.total_tokens == whole.usage.total_tokens
    yield "chat, streamed and not", repr(whole.choices[0].message.content), same and len(chunks) > 2

    text = {"model": MODEL, "prompt": "The capital of France is", "temperature": 0, "stop": "."}
    whole = client.completions.create(**text).choices[0]
    # Its type for a streamed completion wrongly demands a finish_reason in every chunk.
    lenient = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
    joined = "".join(chunk.choices[0].text for chunk in lenient.completions.create(**text, stream=True))
    yield "completion, streamed and not", repr(whole.text), whole.text == joined == " Paris"

    ended = client.chat.completions.create(
        model=MODEL, messages=MESSAGES, temperature=0, stop=["<|im_end|>"], extra_body={"ignore_eos": True}
    ).choices[0]
    yield "a special token as a stop", repr(ended.message.content), ended.finish_reason == "stop"

    errors = [
        raises(openai.AuthenticationError, "invalid_api_key", client.with_options(api_key="wrong").models.list),
        raises(openai.NotFoundError, "model_not_found", client.completions.create, model="other", prompt="a"),
        raises(
            openai.BadRequestError,
            "unsupported_parameter",
            client.chat.completions.create,
            **chat,
            response_format={"type": "json_object"},
        ),
    ]
    yield "errors", "401, 404 and 400 raise their classes, with codes", all(errors)

    page = requests.get(f"{url}/metrics", headers={"Authorization": f"Bearer {KEY}"}).text
    families = {family.name: family.type for family in text_string_to_metric_families(page)}
    yield "metrics", f"{len(families)} families", families and "unknown" not in families.values()


def tokenizer_rows(url):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    messages = [{"role": "user", "content": "Grüße aus 東京!"}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    encoded = requests.post(f"{url}/tokenize", json={"messages": messages, "return_token_strs": True}).json()
    decoded = requests.post(f"{url}/detokenize", json={"tokens": ids}).json()
    got = encoded["tokens"], encoded["token_strs"], decoded["prompt"]
    yield "tokenizer", f"{len(ids)} ids", got == (ids, tokenizer.convert_ids_to_tokens(ids), tokenizer.decode(ids))


def tasks_write(folder):
    records = [json.dumps({"question": question, "choices": choices}) for question, *choices in QUESTIONS]
    (folder / "questions.jsonl").write_text("\n".join(records))
    files = {"data_files": {"test": str(folder / "questions.jsonl")}, "cache_dir": str(folder / "cache")}
    for name, task in TASKS.items():
        source = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
        (folder / f"{name}.yaml").write_text(json.dumps(source | task))
    return TaskManager(include_path=str(folder), include_defaults=False)


def leaves_of(value):
    return [leaf for item in value for leaf in leaves_of(item)] if isinstance(value, list | tuple) else [value]


def harness_rows(url, folder):
    shared = {"tasks": list(TASKS), "task_manager": tasks_write(folder), "bootstrap_iters": 0, "batch_size": 4}
    ours, theirs = (
        lm_eval.simple_evaluate(model, {**arguments, "max_length": CONTEXT}, device="cpu", **shared)
        for model, arguments in [
            ("local-completions", {"model": MODEL, "base_url": f"{url}/v1/completions", "tokenizer_backend": "remote"}),
            ("hf", {"pretrained": MODEL, "dtype": "float32"}),
        ]
    )
    for name in TASKS:
        got, expected = (leaves_of([sample["resps"] for sample in run["samples"][name]]) for run in (ours, theirs))
        pairs = list(zip(got, expected, strict=True))
        gap = max(abs(a - b) if isinstance(b, float) else float(a != b) for a, b in pairs)
        scores = {key: value for key, value in theirs["results"][name].items() if "," in key and "stderr" not in key}
        close = all(abs(ours["results"][name][key] - value) <= TOLERANCE * value for key, value in scores.items())
        shown = ", ".join(f"{key.split(',')[0]} {ours['results'][name][key]:.4g}" for key in scores)
        yield f"harness: {name}", f"{shown}; {len(pairs)} results differ by {gap:.1e}", close and gap < TOLERANCE


def rows_measure(programs, folder):
    with server_run(programs, "--api-key", KEY) as url:
        yield from client_rows(url)
    with server_run(programs) as url:
        yield from tokenizer_rows(url)
        yield from harness_rows(url, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-serve")
    with tempfile.TemporaryDirectory() as folder:
        rows = list(rows_measure(parser.parse_args().programs, Path(folder)))
    print("| Check | Result | |\n|---|---|---|")
    for check, seen, good in rows:
        print(f"| {check} | {seen} | {'ok' if good else 'FAILED'} |")
    raise SystemExit(not all(good for *_, good in rows))


if __name__ == "__main__":
    main()
