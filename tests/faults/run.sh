#!/usr/bin/env bash
# Ends a run many times, by kills, SIGTERM and full disks and beside second jobs, and compares it with an unbroken one.
# Usage: [KILLS=50] [SEED=1] tests/faults/run.sh [PROGRAMS]    With no folder of programs, they are built.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"

if [[ ! ${1:-} ]]; then
    packages_install
    project_build release
fi
programs=$(realpath -- "${1:-$project/build/release/bin}")

as_root=()
((EUID == 0)) || as_root=(sudo)
work=$(mktemp -d)
trap '"${as_root[@]}" rm -rf --one-file-system "$work"' EXIT

# The small disk and every process stay within these namespaces, and end with them.
"${as_root[@]}" unshare --mount-proc --pid --fork --kill-child \
    "$project/tests/faults/checks.sh" "$programs" "$work" "${KILLS:-50}" "${SEED:-1}"
