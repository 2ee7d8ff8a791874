#!/usr/bin/env bash
# Checks MINX against PyTorch, transformers and TensorBoard, which it downloads.
# Usage: tests/peers/run.sh [CHECK] [OPTION]...           (one of the checks below, or else all)
#        tests/peers/run.sh tensor_cores --vectors FOLDER    (against results recorded on GPUs; it needs only a C compiler)
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"

if [[ ${1:-} == tensor_cores ]]; then
    mkdir -p "$project/build"
    "${CC:-cc}" -O2 -I "$project" -o "$project/build/peer-tensor-cores" "$project"/{tests/peers/tensor_cores.c,kernels/tensor_core.c} -lm
    exec "$project/build/peer-tensor-cores" "${@:2}"
fi

checks="llama families lora adapters dpo grpo tokenizer_ids chat_templates preference_ids images hub published exports added_tokens adapter_exports tuned_chat events serving generation proofs"
for check in ${1:-$checks}; do
    peers_run "$project/tests/peers/$check.py" "${@:2}"
done
