#!/usr/bin/env bash
# Proves the portable archive in a root that holds only glibc, a shell and a few core utilities.
# Usage: tests/archive/run.sh [ARCHIVE]    With none, it is built. The checks run as root, through sudo if need be.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"

packages_install iproute2 jq
archive=${1:-$("$project/launch/archive/build.sh")}
bytes=$(stat -L -c %s -- "$archive")
if ((bytes >= 50 * 1024 * 1024)); then
    echo "$archive has $bytes bytes, and must stay under 50 MiB" >&2
    exit 1
fi
echo "ok: $bytes bytes"

as_root=()
((EUID == 0)) || as_root=(sudo)
root=$(mktemp -d)
trap '"${as_root[@]}" rm -rf --one-file-system "$root"' EXIT

# These utilities link glibc alone, so that no other library is there to cover for one that the archive lacks.
chmod 755 "$root"
mkdir -p "$root"/{etc,usr/{bin,lib,lib64}}
ln -s usr/{bin,lib,lib64} "$root"
cp /bin/sh /usr/bin/{env,readlink} "$root/usr/bin"
dpkg-query --listfiles libc6 | grep '\.so\.[0-9]*$' | xargs cp --dereference --parents --target-directory "$root"

# Mounts, processes and traffic all stay within these namespaces, and end with them.
"${as_root[@]}" unshare --mount --net --pid --fork --kill-child "$project/tests/archive/checks.sh" "$archive" "$root"
