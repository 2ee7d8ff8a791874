"""Compares reading, resizing and normalising with transformers and Pillow, on drawn images and processors."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path.append(str(PROJECT / "tests/fixtures/images"))

import numpy as np  # noqa: E402
import PIL  # noqa: E402
import transformers  # noqa: E402
from kinds import KINDS  # noqa: E402
from processors import fitted, image_load, processor_open, values  # noqa: E402
from transformers.image_utils import load_image  # noqa: E402

CLIP = {"image_processor_type": "CLIPImageProcessor", "size": 336, "crop_size": 336}
# The first is google/vit-base-patch16-224's file.
USUAL = {
    "ViT": (
        {"do_normalize": True, "do_resize": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": 224},
        224,
    ),
    "CLIP": (CLIP, 336),
    "LLaVA, padded": ({**CLIP, "image_processor_type": "LlavaImageProcessor", "do_pad": True}, 336),
}
TIMED = [("420.jpg", (375, 500)), ("420.jpg", (3000, 4000)), ("colour-8.png", (1080, 1920))]
REPEATS = 5


def minx_run(programs, folder, settings, size, paths):
    """The settings as MINX writes them, and a result for each image."""
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    command = [programs / "peer-images", folder, *map(str, size), *paths]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0 and not run.stderr, (settings, run.stderr)
    written, *results = map(json.loads, run.stdout.splitlines())
    return written, results


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def settings_draw(rng):
    """Settings, and the (height, width) that they give."""
    kind = pick(rng, "ViT", "CLIP", "Llava")
    ending = pick(rng, "ImageProcessor", "ImageProcessorFast", "ImageProcessorPil")
    height, width, edge, crop_height, crop_width = (int(side) for side in rng.integers(1, 90, 5))
    settings = {
        "image_processor_type": kind + ending,
        "size": pick(rng, edge, {"shortest_edge": edge}, {"height": height, "width": width}, [height, width]),
        "do_center_crop": True,
        "crop_size": {"height": crop_height, "width": crop_width},
    }
    optional = {
        "default_to_square": pick(rng, True, False),
        "do_resize": pick(rng, True, True, False),
        "do_pad": pick(rng, True, True, False),
        "do_rescale": pick(rng, True, False),
        "do_normalize": pick(rng, True, False),
        "do_convert_rgb": pick(rng, True, False),
        "resample": int(rng.integers(8)),
        "rescale_factor": rng.uniform(0, 0.1),
        "image_mean": rng.uniform(0, 1, 3).tolist(),
        "image_std": pick(rng, rng.uniform(0.1, 1, 3).tolist(), 0.25),
    }
    settings |= {key: value for key, value in optional.items() if rng.random() < 0.6}
    if rng.random() < 0.3:
        uncropped = {"do_center_crop": False, "do_resize": True, "size": {"height": height, "width": width}}
        return settings | uncropped, (height, width)
    return settings, (crop_height, crop_width)


def size_draw(rng):
    most = pick(rng, (8, 8), (60, 60), (300, 300), (6, 900), (900, 6))
    return tuple(int(rng.integers(1, side + 1)) for side in most)


def difference(ours, theirs):
    assert ours.size == theirs.size, (ours.size, theirs.shape)
    return float(np.abs(ours.astype(np.float64) - theirs.ravel()).max())


def images_compare(programs, folder, settings, size, paths, largest):
    written, results = minx_run(programs, folder, settings, size, paths)
    processor, rewritten = processor_open(settings), processor_open(written)
    for path, result in zip(paths, results, strict=True):
        assert "error" not in result, result
        image = image_load(path)
        # load_image leaves a PNG's note of one transparent colour behind, which do_convert_rgb would paint white.
        image.info.clear()
        assert (result["width"], result["height"]) == image.size, path.name
        floats = np.fromfile(f"{path}.values", np.float32)
        found = {
            "read, in levels": difference(np.fromfile(f"{path}.read", np.uint8), np.asarray(image)),
            "fitted, in levels": difference(np.fromfile(f"{path}.fitted", np.uint8), fitted(processor, image)),
            "pixel_values": difference(floats, values(processor, image)),
            "pixel_values from our written settings": difference(floats, values(rewritten, image)),
        }
        if any(found.values()):
            print(f"DIFFERS: {path.name} {image.size} {settings}: {found}")
        for step, value in found.items():
            largest[step] = max(largest.get(step, 0), value)


def files_draw(rng, folder, names, sizes):
    for name, size in zip(names, sizes, strict=True):
        (folder / name).write_bytes(KINDS[name](rng, size))
    return [folder / name for name in names]


def pixels_check(programs, folder, rounds):
    largest, count = {}, 0
    rng = np.random.default_rng(0)
    for settings, side in USUAL.values():
        paths = files_draw(rng, folder, KINDS, rng.integers(100, 500, (len(KINDS), 2)).tolist())
        images_compare(programs, folder, settings, (side, side), paths, largest)
        count += len(paths)
    for _ in range(rounds):
        names = rng.choice(list(KINDS), 10, replace=False)
        paths = files_draw(rng, folder, names, [size_draw(rng) for _ in names])
        images_compare(programs, folder, *settings_draw(rng), paths, largest)
        count += len(paths)
    print(f"{count} images of {len(KINDS)} kinds under {len(USUAL) + rounds} processors. Largest differences:")
    for step, value in largest.items():
        print(f"  {step}: {value:g}")
    return not any(largest.values())


def least_seconds(function, *arguments):
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def speed_report(programs, folder):
    print(f"Milliseconds of CPU time, the least of {REPEATS}, MINX / Pillow:")
    print("| Image | Read | Bilinear to 224 x 224 | Bicubic to 336 x 336 |\n|---|---|---|---|")
    for name, size in TIMED:
        (path,) = files_draw(np.random.default_rng(0), folder, [name], [size])
        image, cells = load_image(str(path)), []
        for resample, side in [(2, 224), (3, 336)]:
            _, results = minx_run(
                programs, folder, {"size": side, "resample": resample}, (side, side), [path] * REPEATS
            )
            cells.append(
                (min(result["fit"] for result in results), least_seconds(image.resize, (side, side), resample))
            )
        cells.insert(0, (min(result["read"] for result in results), least_seconds(load_image, str(path))))
        figures = " | ".join(f"{1000 * ours:.1f} / {1000 * theirs:.1f}" for ours, theirs in cells)
        print(f"| {image.width} x {image.height} {'PNG' if name.endswith('png') else 'JPEG'} | {figures} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=300, help="drawn processors, each with ten images")
    arguments = parser.parse_args()
    subprocess.run(["cmake", "--build", arguments.programs.parent, "--target", "peer-images"], check=True)
    # Some files are flawed on purpose.
    warnings.filterwarnings("ignore", module="PIL")
    transformers.logging.set_verbosity_error()
    print(f"Pillow {PIL.__version__}, transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        same = pixels_check(arguments.programs, Path(scratch), arguments.rounds)
        speed_report(arguments.programs, Path(scratch))
    sys.exit(0 if same else "the pixels differ from Pillow's")


if __name__ == "__main__":
    main()
