"""Times llama.cpp's library on a Hugging Face Llama, with no server around it, and prints what serving.py reports."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import torch
from safetensors.torch import load_file
from workloads import cache_drop


def gguf_write(folder: Path, path: Path, kind: str) -> None:
    """In BF16 or Q8_0, without a vocabulary, since prompts are ids."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            tensor = tensor.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        ours = names.get_name(name, try_suffixes=(".weight",))
        if tensor.dim() == 1:
            writer.add_tensor(ours, tensor.float().numpy())
        elif kind == "Q8_0":
            blocks = gguf.quantize(tensor.float().contiguous().numpy(), gguf.GGMLQuantizationType.Q8_0)
            writer.add_tensor(ours, blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
        else:
            bits = tensor.bfloat16().contiguous().view(torch.uint8).numpy()
            writer.add_tensor(ours, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def pass_run(context: Any, vocabulary: int, feeds: dict[int, tuple[int, list[int]]]) -> dict[int, int]:
    """Feeds each stream its ids from a position on, and gives its likeliest next token."""
    batch = llama_cpp.llama_batch_init(sum(len(ids) for _, ids in feeds.values()), 0, 1)
    rows = {}
    for stream, (position, ids) in feeds.items():
        for offset, token in enumerate(ids):
            row = rows[stream] = batch.n_tokens
            batch.token[row], batch.pos[row], batch.logits[row] = token, position + offset, offset == len(ids) - 1
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, stream
            batch.n_tokens += 1
    if llama_cpp.llama_decode(context, batch) != 0:
        raise SystemExit("llama_decode failed")
    logits = {stream: llama_cpp.llama_get_logits_ith(context, row) for stream, row in rows.items()}
    llama_cpp.llama_batch_free(batch)
    return {stream: int(np.ctypeslib.as_array(values, (vocabulary,)).argmax()) for stream, values in logits.items()}


def streams_run(model: Any, prompts: list[list[int]], tokens: int, threads: int) -> list[dict[str, Any]]:
    """For each prompt, the ids of its reply and the seconds at which they came."""
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = len(prompts) * (len(prompts[0]) + tokens)
    settings.n_seq_max = len(prompts)
    settings.n_threads = settings.n_threads_batch = threads
    context = llama_cpp.llama_init_from_model(model, settings)
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
    pass_run(context, vocabulary, {0: (0, prompts[0])})
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)

    replies: list[dict[str, Any]] = [{"ids": [], "seconds": []} for _ in prompts]
    began = time.perf_counter()

    def advance(feeds: dict[int, tuple[int, list[int]]]) -> None:
        for stream, token in pass_run(context, vocabulary, feeds).items():
            replies[stream]["ids"].append(token)
            replies[stream]["seconds"].append(time.perf_counter() - began)

    for stream, prompt in enumerate(prompts):
        advance({stream: (0, prompt)})
    for index in range(tokens - 1):
        advance({stream: (len(prompts[stream]) + index, reply["ids"][-1:]) for stream, reply in enumerate(replies)})
    llama_cpp.llama_free(context)
    return replies


def main() -> None:
    folder, path, order = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(Path(sys.argv[3]).read_text())
    if not path.exists():
        gguf_write(folder, path, order.get("type", "BF16"))
    # A control group that caps the memory from here on, the file's pages too.
    if "join" in order:
        cache_drop(path)
        Path(order["join"]).write_text(str(os.getpid()))
    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    trials = [streams_run(model, prompts, order["tokens"], order["threads"]) for prompts in order["trials"]]
    features = llama_cpp.llama_print_system_info().decode()
    print(json.dumps({"version": llama_cpp.__version__, "features": features, "trials": trials}))


if __name__ == "__main__":
    main()
