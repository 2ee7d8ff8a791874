#!/usr/bin/env bash
# Runs a benchmark, and downloads its peers. --help lists its options.
# Usage: benchmarks/run.sh [NAME] [OPTION]...
# NAME is train, layouts, projections, axes, scaling, saving, data, corpus, megatron_files, serving, t5, vision,
# experts, expert_serving, streaming, int8, lora, grpo or proofs.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"

benchmark=train
if [[ ${1:--} != -* ]]; then
    benchmark=$1
    shift
fi
# llama.cpp is compiled for this processor, which takes some minutes.
if [[ $benchmark =~ ^(serving|streaming|int8)$ ]]; then
    packages_install libcriterion-dev python3-venv
    project_build release -DMINX_TESTS=ON
    [[ -x $project/build/peers/bin/pip ]] || python3 -m venv "$project/build/peers"
    "$project/build/peers/bin/pip" install --quiet gguf llama-cpp-python >&2
fi
peers_run "$project/benchmarks/$benchmark.py" "$@"
