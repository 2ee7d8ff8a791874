#!/usr/bin/env bash
# Checks MINX against PyTorch, transformers and TensorBoard, which it downloads.
# Usage: tests/peers/run.sh [llama | families | tokenizer_ids | images | published | events | serving | proofs] [OPTION]...
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"

for check in ${1:-llama families tokenizer_ids images published events serving proofs}; do
    peers_run "$project/tests/peers/$check.py" "${@:2}"
done
