#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
# Usage: tests/run.sh [--sanitize] [CTEST OPTION]...
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"

build=release
options=(-DMINX_TESTS=ON)
if [[ ${1:-} == --sanitize ]]; then
    shift
    build=sanitize
    options+=(-DMINX_SANITIZE=ON)
fi

packages_install libcriterion-dev git curl
project_build "$build" "${options[@]}"
# Each test spreads over the cores by itself. A second one fills the time in which it waits.
ctest --test-dir "$project/build/$build" --parallel 2 --output-on-failure --no-tests=error "$@"
