"""Gives TRL's GRPOTrainer the weights, samples and rewards of one of MINX's GRPO steps, in each decoder family, and
compares the loss, the metrics and the gradient of every tensor."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import datasets
import h5py
import numpy
import torch
import transformers
import trl
from tokenizers import Tokenizer, models

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures/models"))
from cases import json_run, model_load, model_save

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "mixtral", "minimax", "gpt2"]
SETTINGS = [{"beta": 0.0, "temperature": 1.0}, {"beta": 0.5, "temperature": 0.7}]
# By this step the policy has left the reference.
STEP, PROMPTS, GROUP, MAX_TOKENS = 3, 3, 4, 9
TOLERANCE = 2e-5
TRL_KEYS = {"loss": "loss", "kl": "kl", "reward_std": "reward_std", "completion_length": "completions/mean_length"}
SCORER = "import json, sys\nfor line in sys.stdin:\n    print(sum(map(ord, json.loads(line)['completion'])) % 7 / 3)"


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def minx_train(programs, folder, setting, prompt_lengths):
    """With a first beta of 0 and no clipping, AdamW's first moment is the last gradient."""
    prompts = [
        {"prompt": "Tell me " + "a lot " * (index % prompt_lengths) + str(index)} for index in range(STEP * PROMPTS)
    ]
    (folder / "prompts.jsonl").write_text("".join(json.dumps(prompt) + "\n" for prompt in prompts))
    reward = {"command": [sys.executable, "-c", SCORER]}
    objective = {"name": "grpo", "group_size": GROUP, "max_tokens": MAX_TOKENS, "reward": reward} | setting
    stage = {"steps": STEP, "batch_size": PROMPTS, "sequence_length": 40, "learning_rate": 1e-2}
    recipe = {
        "output": "run",
        # Many tokens end a sample, so that the samples differ in length.
        "model": {"from": "start", "config": {"eos_token_id": [256, *range(128, 160)]}},
        "data": {"sources": {"prompts": {"path": "prompts.jsonl", "validation": 0}}},
        "curriculum": [stage | {"objective": objective}],
        "optimizer": {"betas": [0, 0.99], "clip_norm": 0},
        "checkpoint": {"every": 1},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    json_run(programs / "minx-train", folder / "recipe.yaml", f"--set=output={folder / 'run'}")
    json_run(programs / "minx-convert", folder / f"run/checkpoints/step-{STEP - 1:08d}", folder / "policy", "--to=hf")
    samples = [sample for sample in lines_of(folder / "run/samples.jsonl") if sample["step"] == STEP]
    return lines_of(folder / "run/metrics.jsonl")[-1], samples


class GradientKeeper(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, *_, model, **__):
        self.gradients = {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def trl_step(folder, setting, samples):
    """Returns TRL's metrics, and saves its gradient as a model. TRL loads the reference from the model's first path."""
    model = model_load(folder / "start")
    model.load_state_dict(model_load(folder / "policy").state_dict())
    config = trl.GRPOConfig(
        folder / "trl",
        **setting,
        num_generations=GROUP,
        per_device_train_batch_size=len(samples),
        max_completion_length=MAX_TOKENS,
        max_steps=1,
        max_grad_norm=0.0,
        router_aux_loss_coef=0.0,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    rollout = {
        "prompt_ids": [list(sample["prompt"].encode()) for sample in samples],
        "completion_ids": [sample["ids"] for sample in samples],
        "logprobs": None,
    }
    padder = Tokenizer(models.WordLevel({"pad": 0}, "pad"))
    keeper = GradientKeeper()
    trainer = trl.GRPOTrainer(
        model,
        lambda **_: [sample["reward"] for sample in samples],
        config,
        train_dataset=datasets.Dataset.from_list([{"prompt": ""}] * PROMPTS),
        processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=padder, eos_token="pad"),
        callbacks=[keeper],
        rollout_func=lambda *_: rollout,
    )
    if trainer.ref_model:
        trainer.ref_model.set_experts_implementation("eager")
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    for name, parameter in model.named_parameters():
        parameter.data = keeper.gradients[name]
    model.save_pretrained(folder / "gradient")
    return trainer.state.log_history[0]


def gradient_gap(programs, folder):
    """The largest difference in any tensor, as a share of the gradient's largest element. Converting TRL's gradient
    gives its tensors MINX's names."""
    json_run(programs / "minx-convert", folder / "gradient", folder / "converted", "--to=checkpoint")
    with (
        h5py.File(folder / f"run/checkpoints/step-{STEP:08d}/rank-00000.h5") as run,
        h5py.File(next((folder / "converted").rglob("*.h5"))) as converted,
    ):
        ours, theirs = run["first_moment"], converted["weights"]
        assert all(name in ours or name.endswith("bias") for name in theirs), "only a router's bias has no gradient"
        gaps = [numpy.abs(ours[name][:] - theirs[name][:]).max() for name in ours]
        return max(gaps) / max(numpy.abs(theirs[name][:]).max() for name in ours)


def family_compare(programs, name, setting, folder):
    """TRL pads prompts on the left and passes no positions, so GPT-2, whose positions are absolute, gets prompts of
    one length."""
    model_save(name, folder / "start", torch.float32)
    ours, samples = minx_train(programs, folder, setting, 1 if name == "gpt2" else 3)
    theirs = trl_step(folder, setting, samples)
    gaps = {key: abs(ours[key] - theirs[other]) for key, other in TRL_KEYS.items() if key != "kl" or setting["beta"]}
    gaps["gradient"] = gradient_gap(programs, folder)
    is_telling = len({len(sample["ids"]) for sample in samples}) > 1 and ours.get("kl", 1.0) > 1e-3
    passed = is_telling and max(gaps.values()) <= TOLERANCE and ours["logprob_gap"] == 0
    print(
        f"{name}, beta {setting['beta']}, temperature {setting['temperature']}: loss {ours['loss']:.4f}; gaps:",
        ", ".join(f"{key} {gap:.0e}" for key, gap in gaps.items()),
        "ok" if passed else "FAILED",
    )
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds minx-train")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    passed = True
    for name in arguments.families:
        for setting in SETTINGS:
            with tempfile.TemporaryDirectory() as folder:
                passed &= family_compare(arguments.programs, name, setting, Path(folder))
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
