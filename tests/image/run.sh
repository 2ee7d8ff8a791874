#!/usr/bin/env bash
# Builds the node image in a store of its own, boots it, and fills the matrix of proofs inside it. Run it as root.
# Usage: tests/image/run.sh [ARCHIVE]    With none, the portable archive is built.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"

packages_install curl iproute2 jq
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/graph"\nrunroot = "%s/run"\n' "$work" "$work" >"$work/storage.conf"
export CONTAINERS_STORAGE_CONF=$work/storage.conf

"$project/launch/image/build.sh" "$@"
# Mounts, processes and traffic all stay within these namespaces, and end with them.
unshare --mount-proc --net --pid --fork --kill-child "$project/tests/image/checks.sh" "$project/tests/fixtures" "$work"
