#!/bin/sh
# The archive's mpirun: Open MPI's own, with the same arguments, wherever the archive was unpacked.
set -e
here=$(readlink -f -- "$0")
here=${here%/*}
# shellcheck source=launch/archive/environment.sh
. "$here/environment.sh"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# Open MPI will not start without a remote shell, even for one host, unless it is told to look for none.
if ! command -v ssh >/dev/null; then
    export OMPI_MCA_plm_rsh_agent="${OMPI_MCA_plm_rsh_agent-}"
fi

# What starts the ranks on other hosts. A remote shell needs quotes around an unusual path.
case $here in
*[!A-Za-z0-9/._+-]*) agent="'$here/orted.sh'" ;;
*) agent=$here/orted.sh ;;
esac
export OMPI_MCA_orte_launch_agent="${OMPI_MCA_orte_launch_agent-$agent}"

# With a prefix, Open MPI would put folders of its own into the ranks' LD_LIBRARY_PATH.
exec "$here/libexec/mpirun-supervisor" "$here/libexec/orterun" --noprefix "$@"
