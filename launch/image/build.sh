#!/usr/bin/env bash
# Builds the node image, localhost/minx-node, on a Debian base that it bootstraps from this host's own package sources.
# Usage: launch/image/build.sh [ARCHIVE]    With none, the portable archive is built. Run it as root.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../setup.sh"

packages_install buildah mmdebstrap
archive=${1:-$("$project/launch/archive/build.sh")}
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

if ! buildah inspect --type image localhost/minx-base &>/dev/null; then
    shopt -s nullglob
    mmdebstrap --quiet --variant=essential --include=ca-certificates bookworm "$work/base.tar" \
        /etc/apt/sources.lis[t] /etc/apt/sources.list.d/*.{list,sources}
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$work/base.tar" /
    buildah commit --quiet --rm "$container" localhost/minx-base >/dev/null
fi

mkdir "$work/context"
cp -- "$archive" "$work/context/minx.tar.gz"
buildah build --quiet --isolation chroot --pull-never --build-arg BASE=localhost/minx-base --tag localhost/minx-node \
    --file "$project/launch/image/Containerfile" "$work/context"
