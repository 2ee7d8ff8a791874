"""Writes a Llama with random bf16 weights in seconds, whatever its size.

In PyTorch's format tensors may be views of one storage, so the file is only as large as the largest matrix: 1 GB for
8B. Each matrix is another window on it, and each gets memory of its own when the model is loaded.
"""

import json
import math
import pickle
import random
import zipfile
from pathlib import Path

from workloads import Workload

BF16_ONE = b"\x80\x3f"
# The storage repeats so many weights. It is a prime, so that rows differ.
PERIOD = 1_000_003


def shapes_of(model: Workload) -> dict[str, tuple[int, ...]]:
    hidden, inner = model.hidden, model.intermediate
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (model.kv_width, hidden),
        "self_attn.v_proj": (model.kv_width, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    table = (model.vocabulary, hidden)
    layers = {f"model.layers.{index}.{name}": shape for index in range(model.layers) for name, shape in layer.items()}
    return {"model.embed_tokens": table, **layers, "model.norm": (hidden,), "lm_head": table}


def pickled(*values: object) -> bytes:
    """The opcodes that push plain values, without a pickle's head and end."""
    return b"".join(pickle.dumps(value, protocol=2)[2:-1] for value in values)


def view_pickled(storage_size: int, offset: int, shape: tuple[int, ...]) -> bytes:
    """A call of _rebuild_tensor_v2, which pickle itself could write only with PyTorch at hand."""
    kind = pickle.GLOBAL + b"torch\nBFloat16Storage\n"
    storage = pickle.MARK + pickled("storage") + kind + pickled("0", "cpu", storage_size) + pickle.TUPLE
    arguments = storage + pickle.BINPERSID + pickled(offset, shape, (*shape[1:], 1), False, {})
    return (
        pickle.GLOBAL + b"torch._utils\n_rebuild_tensor_v2\n" + pickle.MARK + arguments + pickle.TUPLE + pickle.REDUCE
    )


def weights_write(model: Workload, path: Path) -> None:
    """The storage starts with ones for the norms. All else has either sign, and lies between 1/128 and 1/32."""
    shapes = shapes_of(model)
    period = bytearray(random.Random(1).randbytes(2 * PERIOD))
    period[1::2] = period[1::2].translate(bytes(byte & 0x80 | 0x3C for byte in range(256)))
    periods = (max(map(math.prod, shapes.values())) + 8 * len(shapes)) // PERIOD + 1
    entries = b"".join(
        pickled(f"{name}.weight")
        + view_pickled(model.hidden + periods * PERIOD, model.hidden + 8 * index if len(shape) == 2 else 0, shape)
        for index, (name, shape) in enumerate(shapes.items())
    )
    state_dict = pickle.EMPTY_DICT + pickle.MARK + entries + pickle.SETITEMS
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.PROTO + b"\x02" + state_dict + pickle.STOP)
        archive.writestr("model/version", "3\n")
        with archive.open("model/data/0", "w") as storage:
            storage.write(BF16_ONE * model.hidden)
            for _ in range(periods):
                storage.write(period)


def model_write(model: Workload, folder: Path) -> Path:
    config = {"model_type": "llama", "max_position_embeddings": 8192, **model.config()}
    words = {"type": "BPE", "vocab": {f"w{index}": index for index in range(model.vocabulary)}, "merges": []}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps({"model": words}))
    weights_write(model, folder / "pytorch_model.bin")
    return folder
