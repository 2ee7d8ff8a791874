#!/bin/sh
# Open MPI's daemon, which the archive's mpirun starts on each other host.
set -e
here=${0%/*}
# shellcheck source=launch/archive/environment.sh
. "$here/environment.sh"
exec "$here/libexec/orted" "$@"
