#!/bin/sh
# Stands in for ssh: runs the command in the network namespace that is named after the host, under a host name of its own.
while [ "${1#-}" != "$1" ]; do
    shift
done
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname second; $*"
