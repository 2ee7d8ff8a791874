#!/usr/bin/env bash
# Fills the working directory with stand-ins for what the manual's reader has: a built checkout, data and a run.
# Tiny models go into HF_HUB_CACHE under the names of the published ones.
# Usage: tests/docs/stand_ins.sh BUILD    The programs are on PATH.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
project=$here/../..
fixtures=$project/tests/fixtures

checkout_make() {
    mkdir -p build tests/fixtures
    ln -s "$1" build/release
    cp -R "$project/recipes" .
    cp "$here/recipe.yaml" .
    cp "$fixtures"/{recipe.yaml,text.txt} tests/fixtures
}

data_make() {
    local i
    for i in {1..16}; do cat "$fixtures/text.txt"; done >input.txt
    mkdir -p crawl/part
    for i in {1..100}; do
        printf '{"text": "Page %d. %s"}\n' "$i" "$(head -n 2 "$fixtures/text.txt" | tr '\n' ' ')"
    done | gzip >crawl/part/0.jsonl.gz
    for i in {1..100}; do
        printf '{"messages": [{"role": "user", "content": "%d + 1?"}, {"role": "assistant", "content": "%d"}]}\n' \
            "$i" $((i + 1))
    done >chats.jsonl
    mkdir -p stories/data
    gzip -dc crawl/part/0.jsonl.gz | tee stories/data/test-00000.jsonl >stories/data/train-00000.jsonl
    cp -R "$fixtures"/models/{pictures,captions.jsonl,pairs.jsonl} .
    cp -R pictures photos
    cp pictures/red/0.jpg cat.jpg
}

runs_make() {
    minx-train recipe.yaml --set output=runs/demo --stop-after 510 --threads 1
    mkdir theirs
    cp -R runs/demo theirs/run
    cp input.txt theirs/
    minx-convert runs/demo weights.pt --to torch
    minx-convert runs/demo "$scratch/demo" --to hf
    cp "$scratch/demo/config.json" .
}

# Copies files into the hub's cache, as the model NAME.
hub_add() {
    local folder=$HF_HUB_CACHE/models--${1/\//--} commit
    printf -v commit '%040d' 0
    mkdir -p "$folder/refs" "$folder/snapshots/$commit"
    echo "$commit" >"$folder/refs/main"
    cp "${@:2}" "$folder/snapshots/$commit"
}

# Trains a model of this config for a step, and exports it to $scratch/NAME.
model_make() {
    minx-train recipe.yaml --set "output=$scratch/$1-run" --set "model.config=$2" --stop-after 1 --threads 1
    minx-convert "$scratch/$1-run" "$scratch/$1" --to hf
}

hub_make() {
    # Decode proofs need a width of 256, and the fixture of GPT-2 has too few positions.
    model_make chat '{model_type: llama, vocab_size: 257, hidden_size: 256, intermediate_size: 16,
                      num_hidden_layers: 2, num_attention_heads: 2, head_dim: 8}'
    model_make gpt2 '{model_type: gpt2, vocab_size: 257, n_embd: 8, n_layer: 2, n_head: 2,
                      bos_token_id: 256, eos_token_id: 256}'
    cp "$fixtures/templates/qwen3.jinja" "$scratch/chat/chat_template.jinja"
    hub_add HuggingFaceTB/SmolLM2-135M-Instruct "$scratch"/chat/*
    hub_add openai-community/gpt2 "$scratch"/gpt2/*
    hub_add google-t5/t5-small "$fixtures"/models/t5/* "$scratch"/demo/tokenizer*
    hub_add google/flan-t5-small "$fixtures"/models/flan-t5/* "$scratch"/demo/tokenizer*
    hub_add google/vit-base-patch16-224 "$fixtures"/models/vit/*
    hub_add llava-hf/llava-1.5-7b-hf "$fixtures"/models/llava/*
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
checkout_make "$1"
data_make
runs_make
hub_make
