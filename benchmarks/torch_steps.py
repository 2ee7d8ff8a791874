"""Times training steps of transformers' Llama, and prints them with the peak memory as JSON.

Usage: torch_steps.py WORKLOAD MODE, where the modes ddp and fsdp2 run under torchrun.
"""

import json
import os
import resource
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM
from workloads import BETAS, LEARNING_RATE, WEIGHT_DECAY, WORKLOADS, Workload


def model_create(workload: Workload, mode: str) -> Any:
    torch.manual_seed(1)
    model: Any = LlamaForCausalLM(LlamaConfig(**workload.config(), use_cache=False, attn_implementation="sdpa"))
    if mode == "compiled":
        return torch.compile(model)
    if mode == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if mode == "fsdp2":
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for part in [*model.model.layers, model]:
            fully_shard(part, mesh=mesh)
    return model


def optimizer_create(model: Any) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=LEARNING_RATE, betas=BETAS, fused=True)


def steps_time(workload: Workload, model: Any, sequences: int) -> list[float]:
    optimizer = optimizer_create(model)
    seconds = []
    for _ in range(workload.steps):
        tokens = torch.randint(0, 256, (sequences, workload.length + 1))
        began = time.perf_counter()
        logits = model(input_ids=tokens[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        del logits
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - began)
    return seconds


def main() -> None:
    workload, mode = WORKLOADS[sys.argv[1]], sys.argv[2]
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    if ranks > 1:
        dist.init_process_group("gloo")
    seconds = steps_time(workload, model_create(workload, mode), len(range(rank, workload.batch, ranks)))
    if rank == 0:
        print(json.dumps({"seconds": seconds, "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}))
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
