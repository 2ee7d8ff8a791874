#!/usr/bin/env bash
# Installs what is missing, builds the portable archive, and prints its path. Arguments go to CMake.
# With none, it packs build/release.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../setup.sh"

packages_install patchelf libpmix-dev
rm -f "$project"/build/archive/minx-*.tar.gz
project_pack archive TGZ "$@"
realpath "$project"/build/archive/minx-*.tar.gz
