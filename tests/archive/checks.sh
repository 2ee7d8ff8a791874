#!/usr/bin/env bash
# Unpacks an archive into a root folder that has no MPI and no ssh, and uses it there.
# Usage, as root: unshare --mount --net --pid --fork tests/archive/checks.sh ARCHIVE ROOT
# Quoted commands are for the shell inside the root to expand.
# shellcheck disable=SC2016
set -euo pipefail
shopt -s inherit_errexit
archive=$1
root=$2
tests=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/install/expect.sh
source "$tests/install/expect.sh"
ranks=(-n 2 --oversubscribe)
multiarch=/usr/lib/$(uname -m)-linux-gnu

root_prepare() {
    local device
    mkdir -p "$root"/{dev,proc,sys,tmp,opt}
    mount -t proc proc "$root/proc"
    mount -t sysfs -o ro sysfs "$root/sys"
    for folder in dev tmp opt; do
        mount -t tmpfs tmpfs "$root/$folder"
    done
    mkdir -m 1777 "$root/dev/shm"
    for device in null zero urandom; do
        touch "$root/dev/$device"
        mount --bind "/dev/$device" "$root/dev/$device"
    done
    ip link set lo up
}

# Unpacks the archive at $prefix, and gives $user a fresh $work folder with the recipe.
install_fresh() {
    user=$1 prefix=$2 work=/tmp/work-$1
    mkdir "$root$prefix" "$root$work"
    tar -xf "$archive" -C "$root$prefix" --strip-components=1
    cp "$tests"/fixtures/{recipe.yaml,text.txt} "$root$work"
    chown -R "$user" "$root$work"
}

# Runs a command in the root, after any NAME=VALUE, as $user in $work.
inside() {
    timeout 120 chroot --userspec="$user:$user" "$root" \
        env -i -C "$work" PATH=/usr/bin SHELL=/bin/sh HOME="$work" OMP_WAIT_POLICY=passive env "$@" </dev/null
}

# Trains into a folder, with the command that follows, and prints the ranks used and each step's fingerprint.
train() {
    local output=$1
    shift
    inside "$@" recipe.yaml --set "output=$output" --json 2>"$root/tmp/log" | jq -e .parallel.data ||
        { cat "$root/tmp/log" >&2 && return 1; }
    jq -re .fingerprint "$root$work/$output/metrics.jsonl"
}

check_every_library_is_found() {
    local file magic loader count=0 missing=()
    loader=$(ldd /bin/sh | grep -o '/[^ ]*/ld-linux[^ ]*')
    while IFS= read -rd '' file; do
        LC_ALL=C read -rn 4 magic <"$file" || continue
        [[ $magic == $'\x7fELF' ]] || continue
        count=$((count + 1))
        inside "$loader" --list "${file#"$root"}" >/dev/null || missing+=("$file")
    done < <(find "$root$prefix" -type f -print0)
    ((count > 0))
    expect_equal "all $count binaries find their libraries" none "${missing[*]:-none}"
}

check_notices() {
    local docs=$root$prefix/share/doc/minx known package source file missing=() unlisted=() count=0
    known=$(inside "$prefix/bin/minx-audit" manifest --json | jq -r '.dependencies[].debian // empty, .bundled[].name')
    for file in LICENSE NOTICE NOTICE.bundled; do
        [[ -s $docs/$file ]] || missing+=("$file")
    done
    [[ ! -e $root$prefix/lib/minx/minx-cuda.so || -s $docs/NOTICE.cuda ]] || missing+=(NOTICE.cuda)
    while read -r package source _; do
        count=$((count + 1))
        [[ -s $docs/bundled/$package.copyright ]] || missing+=("$package.copyright")
        grep -qxF -- "$source" <<<"$known" || unlisted+=("$source")
    done < <(tail -n +2 "$docs/bundled/packages.tsv")
    ((count > 0))
    while read -r file; do
        [[ -s $docs/bundled/$file ]] || missing+=("$file")
    done < <(grep -ohP 'common-licenses/[\w.-]*\w' "$docs"/bundled/*.copyright | sort -u)
    expect_equal "all $count packages have their notices and licence texts" none "${missing[*]:-none}"
    expect_equal "each has a row in launch/audit/manifest/manifest.yaml" none "${unlisted[*]:-none}"
}

check_training_and_sampling() {
    local mpirun=("$prefix/bin/mpirun" "${ranks[@]}") sample=(--prompt The --max-tokens 8 --ignore-eos --json) got
    alone=$(train alone "$prefix/bin/minx-train")
    on_two_ranks=2${alone#1}
    got=$(train default "${mpirun[@]}" minx-train)
    expect_equal "2 ranks give the fingerprints of 1" "$on_two_ranks" "$got"
    got=$(train shared "${mpirun[@]}" --mca btl self,vader minx-train)
    expect_equal "so do 2 on shared memory" "$on_two_ranks" "$got"
    got=$(train tcp "${mpirun[@]}" --mca btl self,tcp --mca btl_tcp_if_include lo minx-train)
    expect_equal "so do 2 on TCP" "$on_two_ranks" "$got"

    got=$(inside "$prefix/bin/minx-generate" alone "${sample[@]}" | jq -c .ids)
    expect_equal "minx-generate samples 8 tokens" 8 "$(jq length <<<"$got")"
    expect_equal "2 ranks sample the same" "$got" \
        "$(inside "${mpirun[@]}" minx-generate shared --tensor 2 "${sample[@]}" | jq -c .ids)"
    inside "$prefix/bin/minx-convert" alone exported --to torch >/dev/null
    expect_equal "so does an export" "$got" "$(inside "$prefix/bin/minx-generate" exported "${sample[@]}" | jq -c .ids)"
}

check_other_hosts() {
    local mpirun=("PATH=$work/tools:/usr/bin" "$prefix/bin/mpirun" --host "127.0.0.2,127.0.0.3") got
    install -D "$tests/archive/ssh.sh" "$root$work/tools/ssh"
    install -d -o "$user" "$root"/tmp/127.0.0.{2,3}
    got=$(inside "${mpirun[@]}" sh -c 'echo "$STAND_IN_HOST:${LD_LIBRARY_PATH-unset}"' | sort | xargs)
    expect_equal "each other host starts a rank" "127.0.0.2:unset 127.0.0.3:unset" "$got"
    got=$(train hosts "${mpirun[@]}" --mca btl self,tcp --mca btl_tcp_if_include lo minx-train)
    expect_equal "2 other hosts give the fingerprints of 1" "$on_two_ranks" "$got"
}

check_library_path() {
    local show=("$prefix/bin/mpirun" -n 1 sh -c 'echo "${LD_LIBRARY_PATH-unset}"') got
    expect_equal "mpirun sets no LD_LIBRARY_PATH" unset "$(inside "${show[@]}")"
    expect_equal "mpirun passes on the user's" /mine "$(inside LD_LIBRARY_PATH=/mine "${show[@]}")"
    mkdir "$root$work/decoys"
    for file in "$root$prefix"/lib/minx/bundled/*; do
        echo broken >"$root$work/decoys/${file##*/}"
    done
    got=$(train decoyed "LD_LIBRARY_PATH=$work/decoys" "$prefix/bin/mpirun" "${ranks[@]}" minx-train)
    expect_equal "libraries there do not displace the archive's" "$on_two_ranks" "$got"
}

check_the_hosts_runtime_comes_first() {
    local trace=(LD_PRELOAD=libgcc_s.so.1 LD_TRACE_LOADED_OBJECTS=1 "$prefix/bin/minx-train")
    if [[ ! -e $root$multiarch/libgcc_s.so.1 ]]; then
        expect_within "a host without libgcc_s gets the archive's" /fallback/libgcc_s.so.1 "$(inside "${trace[@]}")"
        cp "$multiarch/libgcc_s.so.1" "$root$multiarch"
    fi
    expect_within "a host with libgcc_s keeps its own" /host/multiarch/libgcc_s.so.1 "$(inside "${trace[@]}")"
}

check_messages() {
    expect_within "Open MPI finds its help" "unable to find the specified executable" \
        "$(inside "$prefix/bin/mpirun" -n 1 no-such-program 2>&1)"
    ln -s "$prefix/bin/mpirun" "$root$work/link"
    expect_equal "mpirun works through a link" hello "$(inside ./link -n 1 sh -c 'echo hello')"
    mv "$root$prefix" "$root/opt/a:b"
    expect_within "an unusable path is refused" "move the archive" "$(inside /opt/a:b/bin/mpirun -n 1 env 2>&1)"
}

root_prepare

echo "As root:"
install_fresh 0 /opt/minx
check_every_library_is_found
check_notices
check_training_and_sampling
check_other_hosts
check_library_path

echo "As a user with no account, from a read-only path with a space:"
install_fresh 4321 "/opt/mïnx (new) 2"
check_training_and_sampling
check_other_hosts
check_the_hosts_runtime_comes_first
check_messages
