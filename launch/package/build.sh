#!/usr/bin/env bash
# Installs what is missing, builds the Debian package, and prints its path. Arguments go to CMake.
# With none, it packs build/release.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../setup.sh"

packages_install dpkg-dev file
rm -f "$project"/build/package/minx_*.deb
project_pack package DEB "$@"
realpath "$project"/build/package/minx_*.deb
