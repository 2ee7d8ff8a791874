# shellcheck shell=bash
# Sourced by the scripts that start from a fresh Debian or Ubuntu machine: installs packages and builds.

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_packages=(gcc g++ libc6-dev cmake ninja-build pkg-config libopenmpi-dev openmpi-bin libhdf5-dev libyaml-dev
    libjansson-dev libssl-dev libpcre2-dev libutf8proc-dev libsentencepiece-dev libzip-dev libcurl4-openssl-dev
    libevent-dev libmicrohttpd-dev libjpeg-dev libpng-dev zlib1g-dev libzstd-dev libcsv-dev libhwloc-dev
    ca-certificates)

# Installs whichever of the build's packages, and of those given, are missing.
packages_install() {
    local wanted=("${build_packages[@]}" "$@") missing=() as_root=() package
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu, so install your system's equivalents of: ${wanted[*]}" >&2
        return
    fi
    for package in "${wanted[@]}"; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "Packages are missing and there is no sudo. Have root run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    # One unreachable source fails the update, though it may have nothing that is needed here.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Debian and Ubuntu have no package of Apache Arrow. Unless one is installed, this unpacks the pyarrow wheel into
# build/arrow, for its C++ libraries and headers. Without it, MINX still builds and reads every other format.
arrow_provide() {
    local version=27.0.0 folder=$project/build/arrow
    if [[ -d $folder/pyarrow-$version.dist-info ]] || pkg-config --exists 'parquet >= 21'; then
        return
    fi
    python3 -m pip --version &>/dev/null || packages_install python3-pip || true
    echo "Downloading Apache Arrow $version" >&2
    rm -rf "$folder.new"
    if PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
        --only-binary :all: --target "$folder.new" "pyarrow==$version" >&2; then
        rm -rf "$folder"
        mv "$folder.new" "$folder"
    fi
}

# Configures build/NAME. Further arguments go to CMake.
project_configure() {
    local folder=$project/build/$1 generator=()
    shift
    arrow_provide
    if [[ ! -e $folder/CMakeCache.txt ]] && command -v ninja >/dev/null; then
        generator=(-G Ninja)
    fi
    cmake -S "$project" -B "$folder" "${generator[@]}" --log-level=WARNING "$@" >&2
}

# Builds into build/NAME. Further arguments go to CMake.
project_build() {
    project_configure "$@"
    cmake --build "$project/build/$1" --parallel "$(nproc)" >&2
}

# Packs the release build into build/NAME, with a generator of CPack's. Usage: project_pack NAME GENERATOR [CMAKE OPTION]...
project_pack() {
    local build=release
    # Options would stay in the release build's cache, so they get a build of their own.
    (($# == 2)) || build=$1
    project_build "$build" "${@:3}"
    cpack --config "$project/build/$build/CPackConfig.cmake" -G "$2" -B "$project/build/$1" >&2
}

# Runs a Python script with PyTorch and the other peers, which are downloaded into build/peers on first use.
peers_run() {
    local peers=$project/build/peers
    packages_install python3-dev python3-venv time
    project_build release
    [[ -x $peers/bin/pip ]] || python3 -m venv "$peers"
    "$peers/bin/pip" install --quiet -r "$project/benchmarks/requirements.txt" >&2
    "$peers/bin/python" "$@" --programs "$project/build/release/bin"
}
