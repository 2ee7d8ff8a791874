#!/usr/bin/env bash
# Installs what is missing, builds the Debian package, and prints its path. Arguments go to CMake.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../setup.sh"

packages_install dpkg-dev file
project_build package "$@"
cd "$project/build/package"
rm -f minx_*.deb
cpack >&2
realpath minx_*.deb
