"""The models and batches that the training benchmark runs, and their recipes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

BETAS = (0.9, 0.99)
WEIGHT_DECAY = 0.1
LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class Workload:
    name: str
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    batch: int
    length: int
    warmup_steps: int
    timed_steps: int

    @property
    def steps(self) -> int:
        return self.warmup_steps + self.timed_steps

    def config(self) -> dict[str, Any]:
        return {
            "vocab_size": self.vocabulary,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.heads,
        }

    def model_flops(self) -> float:
        """Of one step: 6 for each weight in a matrix product and token, plus causal attention at half its square."""
        weights = self.layers * self.hidden * (4 * self.hidden + 3 * self.intermediate) + self.vocabulary * self.hidden
        attention = self.layers * self.hidden * self.length
        return 6.0 * (weights + attention) * self.batch * self.length

    def recipe(self, text: Path, output: Path) -> dict[str, Any]:
        stage = {
            "steps": self.steps,
            "sequence_length": self.length,
            "batch_size": self.batch,
            "learning_rate": LEARNING_RATE,
        }
        return {
            "output": str(output),
            "model": {"config": {"model_type": "llama", **self.config()}},
            "data": {"sources": {"text": {"path": str(text)}}},
            "curriculum": [stage],
            "optimizer": {"betas": BETAS, "weight_decay": WEIGHT_DECAY, "clip_norm": 1.0},
        }


WORKLOADS = {
    "medium": Workload("medium", 4096, 512, 1536, 6, 8, batch=8, length=256, warmup_steps=2, timed_steps=5),
    "small": Workload("small", 257, 128, 352, 4, 4, batch=12, length=64, warmup_steps=10, timed_steps=60),
}
