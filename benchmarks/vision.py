"""Runs a ViT and a LLaVA in MINX and in eager PyTorch in turn on the same cores, and compares some rounds' medians."""

import argparse
import base64
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from commands import CORES, HERE, Server, command_run, minx_serving
from PIL import Image
from t5 import seconds_of
from torch_steps import optimizer_create
from train import minx_measure
from transformers.image_utils import load_image
from workloads import Workload

SIDE, IMAGES, REPLY = 224, 20, 32
QUESTION = "What is in this picture?"
SMALL = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 6, "image_size": SIDE}


@dataclass(frozen=True)
class Tuning(Workload):
    model: dict[str, str] = field(default_factory=dict)
    data: Path = Path()

    def recipe(self, _text: Path, output: Path) -> dict[str, Any]:
        recipe = super().recipe(self.data, output) | {"model": self.model}
        recipe["data"]["cache"] = str(output.with_name("cache"))
        return recipe


def images_write(folder: Path) -> list[Path]:
    """Smooth noise of a photograph's size, in a folder for each of two classes."""
    random = np.random.default_rng(1)
    paths = [folder / str(index % 2) / f"{index}.jpg" for index in range(IMAGES)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (30, 40, 3), dtype=np.uint8)).resize((500, 375)).save(path)
    return paths


def steps_time(model: Any, workload: Workload, inputs: dict[str, torch.Tensor]) -> float:
    optimizer = optimizer_create(model.train())

    def step() -> None:
        model(**inputs).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return statistics.median([seconds_of(step) for _ in range(workload.steps)][workload.warmup_steps :])


class Vit:
    """ViT-Small/16. Both programs classify from the files, five at a time, and train on pixels that are at hand."""

    def __init__(self, folder: Path, images: list[Path]) -> None:
        self.folder, self.images = folder, images
        self.tuning = Tuning("", 0, 0, 0, 0, 0, 8, 1, 1, 2, model={"from": str(folder)}, data=images[0].parents[1])
        self.tasks = [f"ViT: {IMAGES} files classified", f"ViT: a step on {self.tuning.batch} images"]
        config = transformers.ViTConfig(**SMALL, id2label={label: str(label) for label in range(1000)})
        transformers.ViTForImageClassification(config).save_pretrained(folder)

    def minx_round(self, programs: Path) -> list[float]:
        command = [str(programs / "minx-generate"), str(self.folder), *(f"--image={path}" for path in self.images)]
        seconds = json.loads(command_run([*command, "--json"], CORES))["seconds"]
        return [seconds, minx_measure(programs / "minx-train", self.tuning).seconds]

    def torch_round(self) -> list[float]:
        model: Any = transformers.ViTForImageClassification.from_pretrained(self.folder)
        processor = transformers.ViTImageProcessor()

        def classify(images: list[Path]) -> None:
            for first in range(0, len(images), 5):
                model(**processor([load_image(str(path)) for path in images[first : first + 5]], return_tensors="pt"))

        with torch.inference_mode():
            classify(self.images[:5])
            seconds = seconds_of(partial(classify, self.images))
        batch = self.tuning.batch
        inputs = {"pixel_values": torch.randn(batch, 3, SIDE, SIDE), "labels": torch.arange(batch) % 2}
        return [seconds, steps_time(model, self.tuning, inputs)]


def messages_of(image: Path) -> list[dict[str, Any]]:
    url = "data:image/jpeg;base64," + base64.b64encode(image.read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    return [{"role": "user", "content": parts}]


class Llava:
    """Six layers of such a tower, frozen, with 256 patches, and the `medium` Llama. A conversation fills a row."""

    def __init__(self, folder: Path, images: list[Path]) -> None:
        self.folder, self.images = folder, images
        model, data = {"from": str(folder), "freeze": "vision_tower"}, folder.with_suffix(".jsonl")
        self.tuning = Tuning("", 4096, 512, 1536, 6, 8, 4, 384, 1, 2, model=model, data=data)
        self.tasks = [f"LLaVA: {REPLY} tokens about an image", f"LLaVA: a step on {self.tuning.batch} conversations"]
        tower = SMALL | {"model_type": "clip_vision_model", "num_hidden_layers": 6, "patch_size": 14}
        config = transformers.LlavaConfig(vision_config=tower, text_config=self.tuning.config(), image_token_index=258)
        transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
        self.processor: Any = transformers.AutoProcessor.from_pretrained(HERE.parent / "tests/fixtures/models/llava")
        self.processor.image_processor, self.processor.patch_size = transformers.CLIPImageProcessor(), 14
        self.processor.save_pretrained(folder)
        answer = {
            "role": "assistant",
            "content": "a" * (self.tuning.length - self.inputs_of(images[0])["input_ids"].shape[1] - 3),
        }
        data.write_text("".join(json.dumps({"messages": [*messages_of(image), answer]}) + "\n" for image in images))

    def inputs_of(self, image: Path) -> Any:
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "add_generation_prompt": True}
        return self.processor.apply_chat_template(messages_of(image), **options)

    def replies_time(self, answer: Callable[[Path], object]) -> float:
        """The first warms up."""
        return statistics.median([seconds_of(partial(answer, image)) for image in self.images[:4]][1:])

    @staticmethod
    def minx_answer(server: Server, image: Path) -> None:
        body = {"messages": messages_of(image), "max_tokens": REPLY, "temperature": 0, "ignore_eos": True}
        answer = server.ask("/v1/chat/completions", body)
        if answer.get("usage", {}).get("completion_tokens") != REPLY:
            raise SystemExit(f"minx-serve answered {answer}")

    def minx_round(self, programs: Path) -> list[float]:
        with minx_serving(programs, self.folder) as server:
            seconds = self.replies_time(partial(self.minx_answer, server))
        return [seconds, minx_measure(programs / "minx-train", self.tuning).seconds]

    def torch_round(self) -> list[float]:
        model: Any = transformers.LlavaForConditionalGeneration.from_pretrained(self.folder)
        options = {"max_new_tokens": REPLY, "min_new_tokens": REPLY, "do_sample": False}
        with torch.inference_mode():
            seconds = self.replies_time(lambda image: model.generate(**self.inputs_of(image), **options))
        model.model.vision_tower.requires_grad_(False)
        one, batch = self.inputs_of(self.images[0]), self.tuning.batch
        ids = torch.nn.functional.pad(one["input_ids"], (0, self.tuning.length - one["input_ids"].shape[1])).repeat(
            batch, 1
        )
        inputs = {"input_ids": ids, "labels": ids, "pixel_values": one["pixel_values"].repeat(batch, 1, 1, 1)}
        return [seconds, steps_time(model, self.tuning, inputs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(CORES)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images = images_write(folder / "images")
        families: list[Vit | Llava] = [Vit(folder / "vit", images), Llava(folder / "llava", images)]
        for number in range(arguments.rounds):
            print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
            ours.append([seconds for family in families for seconds in family.minx_round(arguments.programs)])
            theirs.append([seconds for family in families for seconds in family.torch_round()])
    print(f"\nRandom weights in f32, on {CORES} cores, with images of {SIDE} x {SIDE} pixels\n")
    print("| Task | MINX (ms) | PyTorch eager (ms) | MINX is faster by |\n|---|---|---|---|")
    for index, task in enumerate(task for family in families for task in family.tasks):
        minx, eager = (statistics.median(seconds[index] for seconds in rounds) for rounds in (ours, theirs))
        print(f"| {task} | {minx * 1e3:,.0f} | {eager * 1e3:,.0f} | {eager / minx:.2f}x |")


if __name__ == "__main__":
    main()
