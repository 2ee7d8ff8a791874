"""Checks each family's shapes, types and outputs against transformers, and prints the compatibility matrix."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

PROJECT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(PROJECT / "tests/fixtures/models"))
from cases import CASES, json_run, losses_of, model_load, model_save, outputs_of, recipe_of  # noqa: E402
from vision_cases import VISION_CASES, answers_of  # noqa: E402

# For each column its options, numerics and tolerance. bf16 has 8 bits, and these logits reach 5.
HARDWARE = {
    "AVX-512": (["--kernels=avx512"], "exact", 1e-4),
    "AVX2": (["--kernels=avx2"], "exact", 1e-4),
    "Reference": (["--kernels=reference"], "exact", 1e-4),
    "CUDA, exact": (["--device=cuda"], "exact", 1e-4),
    "CUDA, fast": (["--device=cuda"], "fast", 0.25),
}
MARK = "<!-- matrix -->\n"


def tensors_equal(a, b):
    """MINX writes LLaVA's tower under llava-1.5's names, of which transformers 5 leaves a word out."""
    a, b = ({key.replace("vision_model.", ""): tensor for key, tensor in each.items()} for each in (a, b))
    return a.keys() == b.keys() and all(a[key].dtype == b[key].dtype and torch.equal(a[key], b[key]) for key in a)


def files_survive(programs, name, folder):
    """In each type: from shards through a checkpoint and a state dict, back to the same tensors."""
    same = True
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        place = folder / str(dtype)
        model_save(name, place / "whole", dtype)
        model_save(name, place / "shards", dtype, max_shard_size="8KB")
        for source, target in [("shards", "checkpoint"), ("checkpoint", "torch"), ("torch", "hf")]:
            json_run(programs / "minx-convert", place / source, place / target, "--to", target, "--shard-size=1GB")
        original = load_file(place / "whole/model.safetensors")
        same &= tensors_equal(original, load_file(place / "hf/model.safetensors"))
        same &= tensors_equal(original, torch.load(place / "torch/pytorch_model.bin", weights_only=True))
        logits = [outputs_of(model_load(place / each), (1, 30))["logits"] for each in ("whole", "torch", "hf")]
        same &= all(torch.equal(logits[0], other) for other in logits)
        if name in VISION_CASES:  # through the processor's files
            same &= answers_of(model_load(place / "whole")) == answers_of(model_load(place / "hf"))
    return same


def errors_measure(programs, folder, losses, column):
    """In logits and in the losses of training, with what MINX says of itself; None if it cannot run here."""
    options, numerics, _ = HARDWARE[column]
    command = [programs / "minx-eval", folder, "--inputs", folder / "expected.safetensors", "--tolerance=1e9", *options]
    if (
        subprocess.run(
            [programs / "minx-audit", "kernels", "--cases=1", *options], capture_output=True, check=False
        ).returncode
        == 2
    ):
        return None
    report = json_run(*command, f"--numerics={numerics}")
    settings = [f"--set=model.from={folder}", f"--set=output={folder / column}", f"--set=numerics={numerics}"]
    json_run(programs / "minx-train", recipe_of(folder), *settings, *options)
    ours = [json.loads(line)["loss"] for line in (folder / column / "metrics.jsonl").read_text().splitlines()]
    return report["max_error"], max(abs(a - b) for a, b in zip(ours, losses, strict=True)), report


def matrix_make(programs):
    lines = ["| Family | Files | " + " | ".join(HARDWARE) + " |", "|---" * (2 + len(HARDWARE)) + "|"]
    passed, machines, versions = True, set(), {}
    for name in CASES:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary) / name
            model_save(name, folder, torch.float32)
            save_file(outputs_of(model_load(folder), (3, 37)), folder / "expected.safetensors")
            losses = losses_of(programs, folder)
            survive = files_survive(programs, name, folder.parent)
            results = {column: errors_measure(programs, folder, losses, column) for column in HARDWARE}
        cells = [f"{result[0]:.0e}, {result[1]:.0e}" if result else "not run" for result in results.values()]
        lines.append(f"| {name} | {'same bits' if survive else 'DIFFER'} | " + " | ".join(cells) + " |")
        passed &= survive and all(max(result[:2]) <= HARDWARE[key][2] for key, result in results.items() if result)
        for _, _, report in filter(None, results.values()):
            machines.add(report["hardware"].get("gpu", report["hardware"]["processor"]))
            versions = report["operator_versions"]
    by_version = {version: [key for key in versions if versions[key] == version] for version in versions.values()}
    lines += ["", f"On {' and '.join(sorted(machines))}, against transformers {transformers.__version__}.", ""]
    lines += [f"Operators at version {version}: {', '.join(names)}." for version, names in by_version.items()]
    return "\n".join(lines) + "\n", passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--write", action="store_true", help="put the matrix into docs/validation.md")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    matrix, passed = matrix_make(arguments.programs)
    print(matrix)
    if arguments.write:
        page = PROJECT / "docs/validation.md"
        before, _, after = page.read_text().split(MARK)
        page.write_text(MARK.join([before, matrix, after]))
    raise SystemExit(0 if passed else "some differences exceed their tolerance")


if __name__ == "__main__":
    main()
