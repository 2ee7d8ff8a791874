#!/usr/bin/env bash
# Runs a benchmark, and downloads its peers. --help lists its options.
# Usage: benchmarks/run.sh [train | layouts | data] [OPTION]...
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"

benchmark=train
if [[ ${1:--} != -* ]]; then
    benchmark=$1
    shift
fi
peers_run "$project/benchmarks/$benchmark.py" "$@"
