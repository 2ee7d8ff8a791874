# shellcheck shell=sh
# Sourced with $here set to its folder. Points Open MPI and PMIx at the archive, away from any copy on the host.

: "${here:?}"
# Open MPI splits its paths at some of these, and hands the others to a remote shell unescaped.
case $here in
*[\"\$\'\\\`:\;]*)
    printf '%s\n' "mpirun: Open MPI cannot run from $here; move the archive to a path without any of \"\$'\\\`:;" >&2
    exit 2
    ;;
esac

export OPAL_PREFIX="$here" OPAL_SYSCONFDIR="$here" OPAL_PKGLIBDIR="$here/plugins" OPAL_PKGDATADIR="$here/messages"
export PMIX_PREFIX="$here/pmix" PMIX_SYSCONFDIR="$here/pmix"
export PMIX_PKGLIBDIR="$here/pmix/plugins" PMIX_PKGDATADIR="$here/pmix/messages"
export HWLOC_PLUGINS_PATH=
export PATH="${here%/lib/minx/openmpi}/bin:$PATH"
