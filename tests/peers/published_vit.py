"""The checks of published.py for a classifier of images."""

import json

import numpy as np
import torch
from families import json_run, model_load
from PIL import Image, ImageDraw
from transformers import AutoImageProcessor
from transformers.image_utils import load_image

SHAPES = {"discs": "ellipse", "boxes": "rectangle"}


def pictures_draw(folder):
    """Coloured shapes on a smooth ground, in several sizes, as JPEG and as PNG."""
    random = np.random.default_rng(1)
    for label, shape in SHAPES.items():
        (folder / label).mkdir(parents=True)
        for index in range(4):
            size = random.integers(150, 700, 2)
            image = Image.fromarray(random.integers(0, 256, (3, 3, 3), dtype=np.uint8)).resize(tuple(size))
            for corner in random.random((6, 2)) * size * 0.7:
                colour = tuple(random.integers(0, 256, 3).tolist())
                getattr(ImageDraw.Draw(image), shape)([*corner, *(corner + size * 0.3)], colour, "black", 3)
            image.save(folder / label / f"{index}.{'png' if index % 2 else 'jpg'}")
    return sorted(folder.glob("*/*"))


def labels_compare(programs, name, exported, paths, backend):
    """The files whose top five agree, and the largest difference in a probability."""
    model, processor = model_load(exported), AutoImageProcessor.from_pretrained(exported, backend=backend)
    with torch.no_grad():
        scores = model(**processor([load_image(str(path)) for path in paths], return_tensors="pt")).logits.softmax(-1)
    found = json_run(programs / "minx-generate", name, *(f"--image={path}" for path in paths))["images"]
    agreeing, error = 0, 0.0
    for ours, theirs in zip((image["labels"] for image in found), scores, strict=True):
        top = [model.config.id2label[index] for index in theirs.topk(min(5, len(theirs))).indices.tolist()]
        agreeing += [label["label"] for label in ours] == top
        error = max(error, *(abs(label["score"] - theirs[label["id"]].item()) for label in ours))
    return agreeing, error


def rows_measure(programs, name, folder):
    paths = pictures_draw(folder / "pictures")
    # torchvision's resizing is up to one 8-bit level from Pillow's.
    for backend, tolerance in [("pil", 1e-5), ("torchvision", 1e-2)]:
        agreeing, error = labels_compare(programs, name, name, paths, backend)
        seen = f"{agreeing} of {len(paths)} files agree; probabilities differ by {error:.1e}"
        yield f"Top five labels, against {backend}", seen, agreeing == len(paths) and error < tolerance
    recipe = {
        "output": str(folder / "run"),
        "model": {"from": name, "freeze": "vit"},
        "data": {"cache": str(folder / "cache"), "sources": {"shapes": {"path": "pictures"}}},
        "curriculum": [{"epochs": 2, "batch_size": 4, "learning_rate": 2e-3}],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    json_run(*launcher, programs / "minx-train", folder / "recipe.yaml", "--set=parallel.tensor=2")
    json_run(programs / "minx-convert", folder / "run", folder / "tuned", "--to", "hf")
    losses = [json.loads(line)["loss"] for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    agreeing, error = labels_compare(programs, folder / "run", folder / "tuned", paths, "pil")
    seen = f"loss {losses[0]:.2f} to {losses[-1]:.2f}; probabilities differ by {error:.1e}"
    yield "A new head, on 2 ranks, exported", seen, losses[-1] < losses[0] and agreeing == len(paths) and error < 1e-5
