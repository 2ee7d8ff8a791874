"""Trains each decoder family with MINX's DPO and with TRL's DPOTrainer, from the same weights and batches, in full and
through a PEFT adapter, and compares their losses and metrics at every step."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import datasets
import peft
import torch
import transformers
import trl
from tokenizers import Tokenizer, models
from transformers.models.mixtral import modeling_mixtral

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
sys.path.insert(0, str(FIXTURES / "models"))
from cases import json_run, model_load, model_save  # noqa: E402

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "mixtral", "mixtral-balanced", "minimax", "gpt2"]
STEPS, PAIRS, BETA, RATE, EPS = 20, 3, 0.1, 1e-3, 1e-6
TOLERANCE = 2e-4
TRL_KEYS = {
    "loss": "loss",
    "margin": "rewards/margins",
    "chosen_reward": "rewards/chosen",
    "rejected_reward": "rewards/rejected",
}


class OrderedTrainer(trl.DPOTrainer):
    """Takes MINX's token ids, in MINX's order."""

    def _prepare_dataset(self, dataset, *_):
        return dataset

    def _get_train_sampler(self, dataset=None):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def compute_loss(self, model, inputs, **options):
        """TRL balances the experts over all tokens, and MINX over those that predict a completion's."""
        balance = modeling_mixtral.load_balancing_loss_func
        predicts = inputs["completion_mask"].roll(-1, 1)
        with mock.patch.object(modeling_mixtral, balance.__name__, lambda *values: balance(*values[:3], predicts)):
            return super().compute_loss(model, inputs, **options)


def minx_train(programs, folder, start, balances):
    """Returns the metrics, and the pairs of all steps. The load-balancing loss pools a row, so it gets only one."""
    stage = {"steps": STEPS, "batch_size": PAIRS, "sequence_length": 160 if balances else 40, "learning_rate": RATE}
    recipe = {
        "output": str(folder / "run"),
        "model": {"from": str(start)},
        "data": {"sources": {"pairs": {"path": str(FIXTURES / "preferences.jsonl")}}},
        "curriculum": [stage | {"objective": {"name": "dpo", "beta": BETA}}],
        "optimizer": {"betas": [0.9, 0.999], "eps": EPS, "weight_decay": 0},
    }
    path = folder / "recipe.yaml"
    path.write_text(json.dumps(recipe))
    json_run(programs / "minx-train", path)
    batches = [json_run(programs / "minx-data", "batch", path, f"--step={step + 1}") for step in range(STEPS)]
    metrics = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    return metrics, [pair for batch in batches for pair in batch["pairs"]]


def trl_train(model, reference, pairs, folder, balances):
    config = trl.DPOConfig(
        folder / "trl",
        beta=BETA,
        max_steps=STEPS,
        per_device_train_batch_size=PAIRS,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        adam_epsilon=EPS,
        router_aux_loss_coef=None if balances else 0.0,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    padder = Tokenizer(models.WordLevel({"pad": 0}, "pad"))
    trainer = OrderedTrainer(
        model,
        reference,
        config,
        train_dataset=datasets.Dataset.from_list(pairs),
        processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=padder, pad_token="pad"),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return trainer.state.log_history[:STEPS]


def family_compare(programs, name, with_lora, folder):
    """The adapter is not zero, so the reference must be the model with it, and not the base alone."""
    start = folder / "base"
    model_save(name, start, torch.float32)
    model, reference = model_load(start), model_load(start)
    balances = getattr(model.config, "output_router_logits", False)
    if with_lora:
        config = peft.LoraConfig(r=3, lora_alpha=6, target_modules="all-linear", init_lora_weights=False)
        model, reference, start = peft.get_peft_model(model, config), None, folder / "adapter"
        model.save_pretrained(start)
    ours, pairs = minx_train(programs, folder, start, balances)
    theirs = trl_train(model, reference, pairs, folder, balances)
    steps = list(zip(ours, theirs, strict=True))
    gaps = {key: max(abs(a[key] - b[other]) for a, b in steps) for key, other in TRL_KEYS.items()}
    # At the first step every margin is zero but for TRL's rounding.
    gaps["accuracy"] = max(abs(a["accuracy"] - b["rewards/accuracies"]) for a, b in steps[1:])
    passed = max(gaps.values()) <= TOLERANCE and ours[-1]["loss"] < ours[0]["loss"]
    print(
        f"{name}{' with LoRA' * with_lora}: loss {ours[0]['loss']:.3f} to {ours[-1]['loss']:.3f}; largest gaps:",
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
    passed = True
    for with_lora in (False, True):
        for name in arguments.families:
            with tempfile.TemporaryDirectory() as folder:
                passed &= family_compare(arguments.programs, name, with_lora, Path(folder))
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
