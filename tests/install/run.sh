#!/usr/bin/env bash
# Installs MINX in a clean Debian 12, as a user with sudo, and then uses it as a newcomer would.
# Usage: tests/install/run.sh [deb [PACKAGE] | clone]    With no package, it is built. The clone is of the last commit.
# SYSTEM=FOLDER keeps the untouched Debian there for the next time. With TESTS=1, the clone also runs tests/run.sh.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"

mode=${1:-deb}
if ! [[ $mode == deb && $# -le 2 || $mode == clone && $# == 1 ]]; then
    echo "Usage: $0 [deb [PACKAGE] | clone]" >&2
    exit 2
fi

packages_install debootstrap debian-archive-keyring git
as_root=()
((EUID == 0)) || as_root=(sudo --preserve-env)
# /tmp is often small, or mounted so that devices and sudo do not work.
work=$(mktemp -d -p "${TMPDIR:-/var/tmp}" minx-install-XXXXXX)
trap '"${as_root[@]}" rm -rf --one-file-system "$work"' EXIT

mkdir "$work/given"
cp "$project"/tests/install/{expect.sh,arrival.sh,journey.sh,client.py} "$work/given"
cp "$project"/tests/fixtures/tables/alpaca.{jsonl,parquet} "$work/given"
if [[ $mode == deb ]]; then
    package=${2:-$("$project/launch/package/build.sh")}
    cp -- "$package" "$work/given/minx.deb"
else
    git clone --quiet --bare --no-local --depth 1 "$project" "$work/given/minx.git"
fi

# Mounts and processes stay within these namespaces, and end with them.
"${as_root[@]}" unshare --mount --pid --fork --kill-child "$project/tests/install/machine.sh" \
    "${SYSTEM:-$work/system}" "$work/root" "$work/given" TESTS="${TESTS:-}" /srv/given/journey.sh "$mode"
echo "Passed in $SECONDS s"
