"""Times PEFT's LoRA steps on the batches that lora.py has written, and prints their seconds and losses as JSON.

Usage: peft_steps.py JOB MODE, where a mode is fp32 or bf16, and may go on with "compiled".
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch_steps import optimizer_create
from transformers import AutoModelForCausalLM


def model_create(job: dict[str, Any], mode: str) -> Any:
    """In bf16 the adapter is bf16 too, which spares PEFT its casts."""
    dtype = torch.bfloat16 if mode.startswith("bf16") else torch.float32
    base = AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype, attn_implementation="sdpa")
    lora = job["lora"]
    config = LoraConfig(r=lora["rank"], lora_alpha=lora["alpha"], target_modules=lora["targets"])
    return get_peft_model(base, config, autocast_adapter_dtype=False).train()


def main() -> None:
    job, mode = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
    model = model_create(job, mode)
    optimizer = optimizer_create(model)

    def loss_of(ids: torch.Tensor, targets: torch.Tensor) -> Any:
        return model(input_ids=ids, labels=targets, shift_labels=targets, use_cache=False).loss

    loss_compute = torch.compile(loss_of) if mode.endswith("compiled") else loss_of
    steps = []
    for batch in job["batches"]:
        ids, targets = (torch.tensor(batch[key]).split(job["micro_batch"]) for key in ("input_ids", "targets"))
        began, total = time.perf_counter(), 0.0
        for micro_batch in zip(ids, targets, strict=True):
            loss = loss_compute(*micro_batch) / len(ids)
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        steps.append({"seconds": time.perf_counter() - began, "loss": total})
    print(json.dumps(steps))


if __name__ == "__main__":
    main()
