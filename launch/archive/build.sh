#!/usr/bin/env bash
# Installs what is missing, builds the portable archive, and prints its path. Arguments go to CMake.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../setup.sh"

packages_install patchelf libpmix-dev
project_build archive -DMINX_ARCHIVE=ON "$@"
cd "$project/build/archive"
rm -f minx-*.tar.gz
cpack >&2
realpath minx-*.tar.gz
