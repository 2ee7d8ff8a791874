"""Tunes a base model on ChatML from Parquet, exports it, and checks that its replies end with the turn, in MINX and in
transformers alike."""

import argparse
import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from families import json_run
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

MODEL = "HuggingFaceTB/SmolLM2-135M"
END_OF_TURN = "<|im_end|>"
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Egypt": "Cairo", "Peru": "Lima", "Kenya": "Nairobi", "Norway": "Oslo"}
CAPITALS |= {"Cuba": "Havana", "Greece": "Athens", "Ireland": "Dublin", "Poland": "Warsaw", "Iran": "Tehran"}
UNSEEN = ["Italy", "Spain", "Germany"]
MOST_TOKENS = 24


def question_of(country):
    return {"role": "user", "content": f"What is the capital of {country}?"}


def model_tune(programs, folder, steps):
    chats = [
        [question_of(country), {"role": "assistant", "content": f"It is {city}."}] for country, city in CAPITALS.items()
    ]
    pq.write_table(pa.table({"messages": chats}), folder / "chats.parquet")
    recipe = {
        "output": str(folder / "run"),
        "model": {"from": MODEL},
        "data": {"chat_template": "chatml", "sources": {"chats": {"path": "chats.parquet"}}},
        "curriculum": [{"steps": steps, "sequence_length": 24, "batch_size": 2, "learning_rate": 5e-4}],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    json_run(programs / "minx-train", folder / "recipe.yaml")
    json_run(programs / "minx-convert", folder / "run", folder / "export", "--to", "hf")
    losses = [json.loads(line)["loss"] for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    print(f"loss {losses[0]:.2f} to {losses[-1]:.2f} in {steps} steps")


def replies_check(programs, folder):
    """transformers is told nothing but the export's folder and a limit."""
    tokenizer = AutoTokenizer.from_pretrained(folder / "export")
    model = AutoModelForCausalLM.from_pretrained(folder / "export", dtype=torch.float32)
    end = tokenizer.convert_tokens_to_ids(END_OF_TURN)
    assert GenerationConfig.from_pretrained(MODEL).eos_token_id != end, "the base model already ends on it"
    passed = True
    for question in map(question_of, UNSEEN):
        inputs = tokenizer.apply_chat_template([question], add_generation_prompt=True, return_tensors="pt")
        theirs = model.generate(**inputs, max_new_tokens=MOST_TOKENS)[0, inputs["input_ids"].shape[1] :].tolist()
        options = ["--chat", "--prompt", question["content"], "--max-tokens", MOST_TOKENS]
        replies = [json_run(programs / "minx-generate", folder / source, *options) for source in ("run", "export")]
        same = all(reply["ids"] == theirs and reply["finish_reason"] == "stop" for reply in replies)
        good = same and len(theirs) > 1 and theirs.count(end) == 1 and theirs[-1] == end
        print(f"{question['content']} {tokenizer.decode(theirs)!r}: {'ok' if good else f'FAILED; ours are {replies}'}")
        passed &= good
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--steps", type=int, default=16)
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        model_tune(arguments.programs, Path(folder), arguments.steps)
        raise SystemExit(not replies_check(arguments.programs, Path(folder)))


if __name__ == "__main__":
    main()
