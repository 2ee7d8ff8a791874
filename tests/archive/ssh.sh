#!/bin/sh
# Stands in for ssh: runs the command on this host, as a new login would, with nothing of the caller's environment.
while [ "${1#-}" != "$1" ]; do
    shift
done
host=$1
shift
exec env -i PATH="${0%/*}:/usr/bin" SHELL=/bin/sh HOME="$HOME" TMPDIR="/tmp/$host" STAND_IN_HOST="$host" sh -c "$*"
