#!/usr/bin/env bash
# Times training beside PyTorch and OpenBLAS, which it downloads. --help lists the options.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"
peers_run "$project/benchmarks/train.py" "$@"
