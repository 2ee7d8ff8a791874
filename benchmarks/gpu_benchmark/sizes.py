"""The models that the rows run: at full size, and for a rehearsal."""

from dataclasses import dataclass, replace

from workloads import LLAMA_1B, Workload


@dataclass(frozen=True)
class Sizes:
    checked: Workload
    timed: Workload
    timed_moe: Workload
    timed_wide_heads: Workload
    decoded: Workload  # `batch` streams, with prompts of `length` and replies of `timed_steps`
    text_llama: Workload
    text_moe: Workload
    gpt2_steps: int
    gpt2_settings: tuple[str, ...]


# The shapes' numbers are the vocabulary, the width, the MLP's width, the layers and the heads.
SMALL = Workload("small Llama", 257, 128, 352, 2, 2, batch=8, length=128, warmup_steps=0, timed_steps=100, kv_heads=2)

FULL = Sizes(
    # Long enough for two gradient blocks and several tiles, and short enough for the CPU.
    checked=Workload("checked", 257, 256, 704, 4, 4, batch=4, length=320, warmup_steps=0, timed_steps=5, kv_heads=2),
    timed=LLAMA_1B,
    timed_moe=Workload(
        "MoE, 8 of 64 experts",
        50304,
        2048,
        1024,
        4,
        16,
        32,
        2048,
        warmup_steps=2,
        timed_steps=4,
        experts=64,
        experts_per_token=8,
    ),
    timed_wide_heads=Workload(
        "Heads of 128, 8 layers of Llama 3 8B",
        32000,
        4096,
        14336,
        8,
        32,
        4,
        8192,
        warmup_steps=2,
        timed_steps=4,
        kv_heads=8,
    ),
    # A prompt is whole KV blocks and one token more, and the mean context is 1,024.
    decoded=Workload("Llama 3 8B", 128256, 4096, 14336, 32, 32, 64, 897, warmup_steps=0, timed_steps=256, kv_heads=8),
    text_llama=SMALL,
    text_moe=replace(SMALL, name="small MoE", intermediate=128, experts=8, experts_per_token=2),
    gpt2_steps=400,
    gpt2_settings=("curriculum.0.batch_size=16",),
)

TINY = Workload("rehearsed", 257, 16, 32, 2, 2, batch=4, length=16, warmup_steps=1, timed_steps=2, kv_heads=2)
TINY_MOE = replace(TINY, name="rehearsed MoE", layers=1, experts=4, experts_per_token=2)

REHEARSED = Sizes(
    checked=TINY,
    timed=TINY,
    timed_moe=TINY_MOE,
    timed_wide_heads=replace(TINY, name="rehearsed heads of 128", hidden=128, layers=1, heads=1, kv_heads=1, batch=1),
    decoded=replace(TINY, name="rehearsed", layers=1, batch=3, length=17, timed_steps=4),
    text_llama=replace(TINY, name="rehearsed Llama", layers=1, timed_steps=7),
    text_moe=replace(TINY_MOE, timed_steps=7),
    gpt2_steps=8,
    gpt2_settings=(
        "model.config={model_type: gpt2, n_layer: 1, n_embd: 16, n_head: 2, n_positions: 16, vocab_size: 257}",
        "curriculum.0.batch_size=4",
        "curriculum.0.sequence_length=16",
        "curriculum.0.learning_rate.peak=1e-2",
        "eval.max_sequences=4",
    ),
)
