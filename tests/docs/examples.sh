#!/usr/bin/env bash
# Runs the manual's `sh` and `yaml` blocks, each page in a temporary folder of its own. docs/contributing.md has the rules.
# Usage: tests/docs/examples.sh BUILD [PAGE]...    By default all pages. CTest sets the environment that mpirun needs.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$(realpath -- "$1")
pages=("${@:2}")
if ((${#pages[@]} == 0)); then
    cd "$here/../.."
    shopt -s globstar
    pages=(README.md docs/**/*.md)
fi

readonly REASONS='download|GPU|several hosts|build|benchmark|fragment' SHOWN_LANGUAGES='text|json|c'
readonly PAGE_SECONDS=1500
# Pages that are about nothing else, so that their blocks need no mark.
declare -A page_reasons=([docs/reference/installing.md]=build)
declare -A marked=()
runnable=() ran=0 faults=0

fault() {
    echo "$*" >&2
    faults=$((faults + 1))
}

# Saves a page's blocks in FOLDER, with a list of those that are to run.
page_split() {
    local page=$1 folder=$2 records kind line language reason
    mkdir "$folder"
    records=$(awk -v bodies="$folder" -f "$here/page.awk" "$page")
    while IFS=$'\t' read -r kind line language reason; do
        [[ $kind != fault ]] || fault "$page:$line: $language"
        [[ $kind == block && ! $language =~ ^($SHOWN_LANGUAGES)$ ]] || continue
        [[ $reason != - ]] || reason=${page_reasons[$page]:--}
        if [[ $reason =~ ^($REASONS)$ ]]; then
            marked[$reason]=$((${marked[$reason]:-0} + 1))
        elif [[ $reason != - ]]; then
            fault "$page:$line: '$reason' is no reason not to run a block; give one of $REASONS"
        elif [[ $language == sh || $language == yaml ]]; then
            echo "$language:$line" >>"$folder/blocks"
            ran=$((ran + 1))
        else
            fault "$page:$line: name this block's language: sh or yaml to run it, or $SHOWN_LANGUAGES to show it"
        fi
    done <<<"$records"
}

page_run() {
    local page=$1 folder=$2 blocks
    mapfile -t blocks <"$folder/blocks"
    cp -a "$work/stand-ins" "$folder/home"
    cd "$folder/home"
    timeout "$PAGE_SECONDS" "$here/reader.sh" "$page" "$folder" "${blocks[@]}" </dev/null >"$folder/log" 2>&1
}

if ! command -v curl >/dev/null; then
    echo "The server's examples need the program curl; install it" >&2
    exit 1
fi
work=$(mktemp -d)
trap 'wait; rm -rf "$work"' EXIT
export PATH=$build/bin:$PATH XDG_CACHE_HOME=$work/cache HF_HOME=$work/hf HF_HUB_CACHE=$work/hf/hub HF_HUB_OFFLINE=1
# The pages run side by side, and their models are too small to gain from threads.
export OMP_NUM_THREADS=1 OMPI_MCA_hwloc_base_binding_policy=none
unset MINX_API_KEY

for i in "${!pages[@]}"; do
    page_split "${pages[i]}" "$work/$i"
    [[ ! -e $work/$i/blocks ]] || runnable+=("$i")
done

mkdir "$work/stand-ins"
if ! (cd "$work/stand-ins" && "$here/stand_ins.sh" "$build") >"$work/log" 2>&1; then
    cat "$work/log" >&2
    exit 1
fi

for i in "${runnable[@]}"; do
    while (($(jobs -pr | wc -l) >= $(OMP_NUM_THREADS='' nproc))); do
        wait -n || true
    done
    # Open MPI's launchers race to create a folder that they share.
    OMPI_MCA_orte_tmpdir_base=$work/$i page_run "${pages[i]}" "$work/$i" &
done
wait

for i in "${runnable[@]}"; do
    if [[ -e $work/$i/finished ]]; then
        cat "$work/$i/finished"
    else
        tail -n 20 "$work/$i/log" >&2
        fault "${pages[i]} did not run to its end"
    fi
done
echo "$ran blocks to run, $faults faults"
for reason in "${!marked[@]}"; do
    echo "${marked[$reason]} not run: $reason"
done
((ran > 0 && faults == 0))
