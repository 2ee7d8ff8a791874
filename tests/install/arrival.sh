# shellcheck shell=bash
# The two ways in which MINX comes to a new machine. Each sets `prefix` to where it was installed.
# shellcheck disable=SC2034

apt_install() {
    local log
    sudo apt-get update -qq
    log=$(sudo DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@" 2>&1) ||
        { echo "$log" >&2 && return 1; }
}

arrive_by_deb() {
    apt_install /srv/given/minx.deb
    prefix=/usr
    expect_equal "the package brings no compiler and no Python" none "$(command -v cc python3 || echo none)"
}

# Prints the README's commands before its first section. The server would never return, and the journey starts its own.
readme_commands() {
    local skipped='^minx-serve '
    [[ $TESTS == 1 ]] || skipped+='|^tests/run\.sh'
    # shellcheck disable=SC2016
    sed -n '/^## /q; /^```sh$/,/^```$/{/^```/!p}' README.md | grep -vE "$skipped"
}

arrive_by_clone() {
    local commands
    apt_install git
    git clone --quiet /srv/given/minx.git minx
    cd minx || return
    git log -1 --format='Cloned %h %s'
    commands=$(readme_commands)
    expect_within "the README's first screen has the quick start" launch/quickstart.sh "$commands"
    text_write input.txt
    bash -euxo pipefail -c "$commands"
    sudo cmake --install build/release >/dev/null
    prefix=/usr/local
    # What was installed must not need it.
    cd ..
    sudo rm -rf minx
}
