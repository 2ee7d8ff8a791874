"""Both schemes of Gonka's proof of compute, written straight from the protocol, over transformers' own models."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

WORD = 0xFFFFFFFF


def words(text: str) -> list[int]:
    return [int(word) for word in np.frombuffer(hashlib.sha256(text.encode()).digest(), ">u4")]


def seed(text: str) -> int:
    return words(text)[0]


def mix(key: Any, salt: int) -> Any:
    """For one key, or an array of them in uint64."""

    def rotate(word: Any, bits: int) -> Any:
        return (word << bits | word >> (32 - bits)) & WORD

    word = (rotate(key * 0xCC9E2D51 & WORD, 15) * 0x1B873593 & WORD) ^ salt
    word = (rotate(word, 13) * 5 + 0xE6546B64) & WORD
    word = (word ^ word >> 16) * 0x85EBCA6B & WORD
    word = (word ^ word >> 13) * 0xC2B2AE35 & WORD
    return word ^ word >> 16


def normal(salt: int, count: int) -> torch.Tensor:
    half = (count + 1) // 2
    uniform = torch.from_numpy(mix(np.arange(2 * half, dtype=np.uint64), salt).astype(np.float32)) / 2**32
    radius, angle = (-2 * uniform[:half].clamp(min=1e-10).log()).sqrt(), 2 * torch.pi * uniform[half:]
    return torch.cat([radius * angle.cos(), radius * angle.sin()])[:count]


def unit(x: torch.Tensor) -> torch.Tensor:
    return x / (x.norm(dim=-1, keepdim=True) + 1e-8)


def reflect(x: torch.Tensor, text: str) -> torch.Tensor:
    mirror = normal(seed(text), x.shape[-1])
    mirror /= mirror.norm()
    return x - 2 * (x @ mirror)[..., None] * mirror


def pick(salt: int, width: int, count: int) -> list[int]:
    order = np.argsort(mix(np.arange(width, dtype=np.uint64), salt)).tolist()
    return [*sorted(order[: count - 1]), order[count - 1]]


def codebook() -> torch.Tensor:
    def inverse(number: int, base: int) -> float:
        return (number % base + inverse(number // base, base)) / base if number else 0.0

    primes = [number for number in range(2, 54) if all(number % other for other in range(2, number))]
    start = torch.tensor([[inverse(j + 1, primes[d % 16]) for d in range(256)] for j in range(16)], dtype=torch.float64)
    rows = unit(start.clamp(0.01, 0.99).logit()).requires_grad_()
    optimizer = torch.optim.Adam([rows], lr=0.05)
    for _ in range(500):
        optimizer.zero_grad()
        squares = (unit(rows)[:, None] - unit(rows)).square().sum(-1)
        (1 / (squares[~torch.eye(16, dtype=torch.bool)] + 1e-8)).sum().backward()
        optimizer.step()
    return unit(rows.detach()).float()


@dataclass
class Nonce:
    block_hash: str
    public_key: str
    nonce: int

    @property
    def name(self) -> str:
        return f"{self.block_hash}_{self.public_key}_nonce"

    def prompt(self, rows: int, width: int, stronger: bool = False) -> torch.Tensor:
        total, salts = rows * width, words(f"{self.name}{self.nonce}")[: 8 if stronger else 1]
        run = -(-total // len(salts))
        parts = [normal(salt, min(run, total - j * run)) for j, salt in enumerate(salts) if j * run < total]
        return torch.cat(parts).view(rows, width)

    def vector(self, state: torch.Tensor, count: int) -> str:
        x = unit(state)[pick(seed(f"{self.name}_{self.nonce}_pick_{count}"), len(state), count)]
        for j in range(count - 1):
            x = reflect(x, f"{self.name}_{self.nonce}_haar_hh_{count}_{j}")
        return base64.b64encode(unit(x).half().numpy().tobytes()).decode()

    def points(self, run: Callable[[torch.Tensor], torch.Tensor], rows: torch.Tensor, steps: int, book: Any) -> Any:
        """`run` gives the last state of some rows."""
        base, width, points = seed(f"{self.name}{self.nonce}"), rows.shape[1], []
        salt = seed(f"{self.name}_{self.nonce}_pick_256_decode0")
        for step in range(1, steps + 2):
            points.append(int((book @ unit(unit(run(rows))[pick(salt, width, 256)])).argmax()))
            key = points[-1] * 0x9E3779B1 + step * 0x85EBCA77
            rows = torch.cat([rows, normal(mix((key + 0x0D) & WORD, base), width)[None]])
            salt = mix((key + 0x91) & WORD, base)
        return points

    def ladder(self, layer: int, step: int, experts: int, active: int) -> torch.Tensor:
        start = mix(step, seed(f"{self.block_hash}_n{self.nonce}_route_layer_{layer}"))
        logits = torch.full([experts], -10000.0)
        for j in range(active):
            logits[(start + j) % experts] = 100 + active - j
        return logits


@contextmanager
def router_seeded(gate: Any, logits: torch.Tensor) -> Iterator[None]:
    """With the identity as its weight, the router scores and chooses by the logits that it is given."""
    weight, width = gate.weight.data, gate.hidden_dim
    gate.weight.data, gate.hidden_dim = torch.eye(len(weight)), len(weight)
    with gate.register_forward_pre_hook(lambda _, given: (logits, *given[1:])):
        yield
    gate.weight.data, gate.hidden_dim = weight, width


@torch.no_grad()
def last_state(model: Any, rows: torch.Tensor, mirrors: str, seeded: tuple[Nonce, int] | None = None) -> torch.Tensor:
    """`mirrors` starts the texts of the layers' seeds. Experts are `seeded` by a nonce and its prompt's length."""
    with ExitStack() as stack:
        for index, layer in enumerate(model.layers if hasattr(model, "layers") else model.h):
            text = f"{mirrors}_layer_{index}_householder"
            stack.enter_context(layer.register_forward_hook(lambda _, __, out, text=text: reflect(out, text)))
            if seeded and hasattr(layer.mlp, "gate"):
                steps, gate = [max(0, at + 1 - seeded[1]) for at in range(len(rows))], layer.mlp.gate
                logits = [seeded[0].ladder(index, step, len(gate.weight), gate.top_k) for step in steps]
                stack.enter_context(router_seeded(gate, torch.stack(logits)))
        state: torch.Tensor = model(inputs_embeds=rows[None].to(model.config.stored_type).float()).last_hidden_state
    return state[0, -1]
