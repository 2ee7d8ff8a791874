#!/usr/bin/env bash
# Runs one page's examples in order, in one shell and in the working directory, as its reader would.
# Usage: tests/docs/reader.sh PAGE BODIES LANGUAGE:LINE...    examples.sh has saved the blocks in the folder BODIES.
#
# The four functions that are named after commands are all that differs from the reader's shell.
set -Eeuo pipefail

readonly STEPS=10
readonly _page=$1 _bodies=$2 _whole_recipe=${0%/*}/recipe.yaml
_last_step=0 _server='' _port=''

# Runs a command that trains, and stops it STEPS after the page's last training, unless it says itself where to stop.
training_cut() {
    if [[ " $* " =~ \ --stop-after\ ([0-9]+) ]]; then
        _last_step=${BASH_REMATCH[1]}
    elif [[ " $* " != *' --dry-run '* ]]; then
        _last_step=$((_last_step + STEPS))
        set -- "$@" --stop-after "$_last_step"
    fi
    command "$@"
}

minx-train() {
    training_cut minx-train "$@"
}

# Without -n there would be a rank for each core, however many the machine has.
mpirun() {
    [[ " $* " == *' -n '* ]] || set -- -n 2 "$@"
    if [[ " $* " == *' minx-train '* ]]; then
        training_cut mpirun "$@" </dev/null
    else
        command mpirun "$@" </dev/null
    fi
}

server_stop() {
    local server=$_server
    _server='' _port=''
    [[ $server ]] || return 0
    kill -TERM "$server"
    wait "$server"
}

# A server runs in the background, on a free port, until the next one starts or the page ends.
minx-serve() {
    if [[ " $* " == *' --dry-run '* ]]; then
        command minx-serve "$@"
        return
    fi
    server_stop
    : >"$_bodies/server.json"
    "$(type -P minx-serve)" "$@" --port 0 --json >"$_bodies/server.json" &
    _server=$!
    until [[ $(<"$_bodies/server.json") =~ http://127.0.0.1:([0-9]+)\" ]]; do
        kill -0 "$_server" 2>/dev/null || { _server='' && return 1; }
        sleep 0.02
    done
    _port=${BASH_REMATCH[1]}
    # It listens before it has loaded the weights.
    curl localhost:8000/health
}

# Every request goes to that server, and a status of 400 or more is a failure.
curl() {
    command curl -q --silent --show-error --fail-with-body --noproxy '*' \
        --connect-to "::127.0.0.1:${_port:?no example on this page has started a server}" "$@"
}

# A block that starts with "# NAME.yaml" is a whole recipe, and is saved under that name for the examples after it.
# Any other is a fragment, and gets the required keys that it lacks from recipe.yaml.
recipe_train() {
    local body=$1 name key
    name=$(sed -n '/./{s/^# \([a-z0-9-]*\.yaml\)$/\1/p;q}' "$body")
    cp "$body" "${name:-fragment-${body##*/}.yaml}"
    if [[ ! $name ]]; then
        name=fragment-${body##*/}.yaml
        for key in model data curriculum; do
            grep -q "^$key:" "$body" || awk -v key="$key:" '/^[^ ]/ { on = $1 == key } on' "$_whole_recipe" >>"$name"
        done
    fi
    minx-train "$name"
}

# Names the page's line: that of the command if the shell knows it, and otherwise that of its block.
failure_name() {
    local line=${_block#*:} i
    for i in "${!BASH_SOURCE[@]}"; do
        [[ ${BASH_SOURCE[i]} != "$_bodies"/* ]] || line=${BASH_LINENO[i - 1]}
    done
    printf '\n%s\n' "$_page:$line: this example failed" >&2
}

trap failure_name ERR
trap server_stop EXIT
for _block in "${@:3}"; do
    if [[ $_block == yaml:* ]]; then
        recipe_train "$_bodies/${_block#*:}"
    else
        # shellcheck source=/dev/null
        source "$_bodies/${_block#*:}"
    fi
done
server_stop
echo "$_page: $(($# - 2)) ran, in $SECONDS s" >"$_bodies/finished"
