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
    options=("${sanitize_options[@]}")
fi

packages_install libcriterion-dev git curl
project_build "$build" "${options[@]}"
ctest --test-dir "$project/build/$build" --output-on-failure --no-tests=error "$@"
