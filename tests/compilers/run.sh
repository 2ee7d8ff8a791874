#!/usr/bin/env bash
# Proves that GCC and Clang, for x86-64 and for Arm under emulation, give the same bits. It runs on x86-64.
# Usage: tests/compilers/run.sh [--whole | --contract]
#   --whole       also builds minx-train with Clang, and trains to the tests' golden fingerprint
#   --contract    lets the Arm compiler fuse multiplies and adds, which must make the comparison fail
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"

mode=${1:-}
if [[ ! $mode =~ ^(--whole|--contract)?$ ]]; then
    echo "Usage: tests/compilers/run.sh [--whole | --contract]" >&2
    exit 2
fi
packages_install libcriterion-dev clang libomp-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
builds=$project/build/compilers
expected=$builds/gcc/reference.txt
failed=0
export OMP_WAIT_POLICY=passive

# Usage: digests_build NAME COMPILER [CMAKE OPTION]...
digests_build() {
    cmake -S "$project/tests/compilers" -B "$builds/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
        -DMINX_STRICT=ON -DCMAKE_C_COMPILER="$2" "${@:3}" >/dev/null
    cmake --build "$builds/$1" -- --quiet >&2
}

# Usage: digests_compare NAME KERNELS [EMULATOR]...    The first call sets what the others must give.
digests_compare() {
    local status=0
    "${@:3}" "$builds/$1/digests" "$2" >"$builds/$1/$2.txt" || status=$?
    if ((status == 77)) && [[ $2 == avx* ]]; then
        echo "skipped: $1, $2 kernels, which this processor lacks"
    elif ((status == 0)) && cmp --quiet "$expected" "$builds/$1/$2.txt"; then
        echo "ok: $1, $2 kernels, $(wc -l <"$expected") digests"
    else
        echo "FAILED: $1, $2 kernels, with status $status. These differ:"
        grep --invert-match --fixed-strings --file "$builds/$1/$2.txt" "$expected" | cut -c 17- || true
        failed=1
    fi
}

# The tests' own build, by the system's GCC, saves compiling the kernels once more.
CMAKE_GENERATOR=Ninja cmake -S "$project" -B "$project/build/release" --log-level=WARNING -DMINX_TESTS=ON >/dev/null
cmake --build "$project/build/release" --target test-digests --parallel "$(nproc)" >/dev/null
install -D "$project/build/release/bin/test-digests" "$builds/gcc/digests"
digests_build clang clang
for compiler in gcc clang; do
    for kernels in reference avx2 avx512; do
        digests_compare "$compiler" "$kernels"
    done
done

arm=aarch64-gcc
options=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64)
if [[ $mode == --contract ]]; then
    arm=aarch64-gcc-contracting
    options+=(-DLAST_OPTIONS=-ffp-contract=fast)
fi
digests_build "$arm" aarch64-linux-gnu-gcc "${options[@]}"
for kernels in reference neon; do
    digests_compare "$arm" "$kernels" qemu-aarch64 -L /usr/aarch64-linux-gnu
done

while read -r name; do
    if ! grep --quiet --fixed-strings " $name" "$expected"; then
        echo "FAILED: add $name) to FUNCTION_LIST in tests/compilers/digests.c"
        failed=1
    fi
done < <(grep --only-matching 'portable_[a-z0-9_]*(' "$project/core/math/portable_math.h" | sort -u)

if [[ $mode == --whole ]]; then
    cmake -S "$project" -B "$builds/whole" -G Ninja --log-level=WARNING -DMINX_CUDA=OFF -DCMAKE_C_COMPILER=clang \
        -DCMAKE_CXX_COMPILER=clang++ >/dev/null
    cmake --build "$builds/whole" --target minx-train -- --quiet >&2
    golden=$(grep -rhoP '#define GOLDEN_FINGERPRINT "\K\w+' "$project/tests/launch")
    rm -rf "$builds/whole/run"
    result=$("$builds/whole/bin/minx-train" "$project/tests/fixtures/recipe.yaml" --device cpu \
        --set output="$builds/whole/run")
    if grep --quiet --line-regexp "fingerprint $golden" <<<"$result"; then
        echo "ok: a whole build by clang trains to $golden"
    else
        echo "FAILED: a whole build by clang does not train to $golden: $result"
        failed=1
    fi
fi
exit "$failed"
