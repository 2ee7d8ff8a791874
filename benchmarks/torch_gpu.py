"""Times transformers' Llama as torchtitan runs it on one GPU, and cuBLAS's fp32 matmul, and prints both as JSON.

Layers and loss are compiled and run in bf16; weights, gradients and fused AdamW are fp32.
Usage: torch_gpu.py WORKLOAD-AS-JSON DEVICE
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch_steps import model_create, optimizer_create
from workloads import Workload

MICRO_BATCH = 4


def seconds_of(work: Callable[[], Any], device: str, count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    return seconds


def sgemm_rate(device: str) -> float:
    side = 8192 if device == "cuda" else 256
    torch.set_float32_matmul_precision("highest")
    a, b = torch.randn(2, side, side, device=device)
    return 2.0 * side**3 / statistics.median(seconds_of(lambda: a @ b, device, 7))


def steps_time(workload: Workload, device: str) -> list[float]:
    with torch.device(device):
        model = model_create(workload, "eager")
    for layer in model.model.layers:
        layer.compile()
    optimizer = optimizer_create(model)

    def loss_eager(hidden: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model.lm_head(hidden).flatten(0, 1).float(), targets.flatten())

    loss_of = torch.compile(loss_eager)

    def step() -> None:
        batch = torch.randint(0, 256, (workload.batch, workload.length + 1), device=device)
        for tokens in torch.split(batch, MICRO_BATCH):
            with torch.autocast(device, torch.bfloat16):
                # Otherwise autocast would leave the residual stream in fp32.
                embedded = model.model.embed_tokens(tokens[:, :-1]).bfloat16()
                loss = loss_of(model.model(inputs_embeds=embedded).last_hidden_state, tokens[:, 1:])
            torch.autograd.backward(loss * len(tokens) / workload.batch)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return seconds_of(step, device, workload.steps)


def main() -> None:
    workload, device = Workload(**json.loads(sys.argv[1])), sys.argv[2]
    print(
        json.dumps({"sgemm": sgemm_rate(device), "seconds": steps_time(workload, device), "version": torch.__version__})
    )


if __name__ == "__main__":
    main()
