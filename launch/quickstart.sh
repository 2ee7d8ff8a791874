#!/usr/bin/env bash
# Installs what is missing, builds MINX, trains a small model on 2 ranks, and prints a sample.
# Arguments go to minx-train, as in: launch/quickstart.sh --set curriculum.0.steps=5000
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/setup.sh"

# shellcheck disable=SC2119
packages_install
project_build release
programs=$project/build/release/bin

# The text changes with the sources, so each start gets a run of its own.
mkdir -p runs
run=$(mktemp -d runs/quickstart-XXXX)
mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader -n 2 \
    "$programs/minx-train" "$project/recipes/quickstart.yaml" --set "output=$run" "$@"

prompt='static bool '
printf '\nA sample from minx-generate %s:\n\n%s' "$run" "$prompt"
"$programs/minx-generate" "$run" --prompt "$prompt" --max-tokens 116 --temperature 0.5 --ignore-eos
