#!/usr/bin/env bash
# Holds the nvcc-built module to the budgets in budgets.toml, with no GPU: its calls in full-size steps, and the
# instructions in its tensor-core loops. See docs/design/gpu-checks.md.
# Usage: tests/recorder/run.sh [--details] [--write]
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"
here=$project/tests/recorder
build=$project/build/release
tools=$project/build/recorder-tools

writing=()
for option in "$@"; do
    case $option in
    --write) writing=(--write) ;;
    --details) ;;
    *) echo "Usage: $0 [--details] [--write]" >&2 && exit 2 ;;
    esac
done

packages_install libcriterion-dev python3-venv
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check --constraint "$project/.ci/cuda-requirements.txt" \
    nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm

project_configure release -DMINX_TESTS=ON
cache=$build/CMakeCache.txt
if ! grep -q '^CMAKE_CUDA_COMPILER:' "$cache" || grep -q '^NCCL_INCLUDE_DIR:.*NOTFOUND' "$cache"; then
    echo "These checks need nvcc on the PATH, with the headers of cuBLAS and NCCL. .ci/run installs them." >&2
    exit 1
fi
cmake --build "$build" --parallel "$(nproc)" --target minx-cuda recorder-driver >&2

export PYTHONDONTWRITEBYTECODE=1
status=0
python3 "$here/steps.py" "$@" || status=1
python3 "$here/disassembly.py" "$build/lib/minx/minx-cuda.so" "${writing[@]}" || status=1
python3 -m unittest discover --quiet --start-directory "$here" || status=1
exit "$status"
