#!/usr/bin/env bash
# Checks training, decoding and token ids against PyTorch and transformers, which it downloads.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"
peers_run "$project/tests/peers/llama.py" "$@"
peers_run "$project/tests/peers/tokenizer_ids.py"
