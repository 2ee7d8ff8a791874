#!/usr/bin/env bash
# Makes a minimal Debian 12 that can download what this host can, and runs a command there as a user with sudo.
# Usage, as root: unshare --mount --pid --fork tests/install/machine.sh SYSTEM ROOT GIVEN [NAME=VALUE]... COMMAND...
# SYSTEM is bootstrapped unless it has been, and ROOT becomes a copy of it. The user finds the folder GIVEN at /srv/given.
set -euo pipefail
shopt -s nullglob
system=${1%/}
root=$2
given=$3
shift 3

# A path would mean nothing inside, and a token or an offline mode is not what a new user has.
settings=()
for name in $(compgen -e | grep -iE '^(HF_ENDPOINT|HF_HUB_.*|PIP_.*|(https?|no)_proxy)$' | grep -vE 'TOKEN|OFFLINE'); do
    [[ ${!name} == /* ]] || settings+=("$name=${!name}")
done

inside() {
    chroot "$root" /usr/bin/env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
        "${settings[@]}" "$@"
}

system_bootstrap() {
    local mirror log
    [[ ! -e $system ]] || { echo "$system exists, and is no system that this script made" >&2 && return 2; }
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
    log=$(debootstrap --variant=minbase --include=sudo bookworm "$root" ${mirror:+"$mirror"} 2>&1) ||
        { echo "$log" >&2 && return 1; }
    inside useradd --create-home --shell /bin/bash user
    printf '%s\n' 'user ALL=NOPASSWD: ALL' 'Defaults env_keep += "*_proxy *_PROXY"' >"$root/etc/sudoers.d/user"
    # No package may start a daemon.
    install /dev/stdin "$root/usr/sbin/policy-rc.d" <<<$'#!/bin/sh\nexit 101'
    inside apt-get clean
    mv -T "$root" "$system"
    echo "The system took $SECONDS s to bootstrap"
}

# The certificates come into force once ca-certificates is installed, which is left to the product.
host_settings_copy() {
    local file
    for file in /etc/{host[s],resolv.con[f],pip.con[f]} /usr/local/share/ca-certificates/*.crt; do
        install -D -m 644 "$file" "$root$file"
    done
    echo "127.0.1.1 $HOSTNAME" >>"$root/etc/hosts"
    apt-config dump | sed -nE '/^Acquire::(https?::|Check-|Retries)/Ip' >"$root/etc/apt/apt.conf.d/99host"
}

filesystems_mount() {
    mount --bind "$root" "$root"
    mount -t proc proc "$root/proc"
    mount -t sysfs -o ro sysfs "$root/sys"
    mount -t tmpfs tmpfs "$root/dev/shm"
    mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
}

umask 022
[[ -e $system/etc/sudoers.d/user ]] || system_bootstrap
cp -aT "$system" "$root"
host_settings_copy
filesystems_mount
cp -rT "$given" "$root/srv/given"
inside chown -R user: /srv/given
inside chmod -R a+rX /srv/given
inside setpriv --reuid user --regid user --init-groups \
    env -C /home/user HOME=/home/user USER=user PATH=/usr/local/bin:/usr/bin "$@" </dev/null
