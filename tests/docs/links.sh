#!/usr/bin/env bash
# Checks that every relative link and anchor of the manual resolves, and that the README leads to every page.
# Usage: tests/docs/links.sh [FOLDER]    The folder holds README.md and docs/; by default it is this checkout.
set -euo pipefail
shopt -s globstar
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:-$here/../..}"

declare -A anchors listed
links=0 faults=0

fault() {
    echo "$*" >&2
    faults=$((faults + 1))
}

link_check() {
    local page=$1 line=$2 target=$3 file=${3%%#*}
    [[ ! $target =~ ^[a-z]+: ]] || return 0
    links=$((links + 1))
    file=$(realpath --canonicalize-missing --no-symlinks --relative-to=. -- "$(dirname "$page")/${file:-${page##*/}}")
    [[ $page != README.md ]] || listed[$file]=1
    if [[ ! -e $file || $file == ../* ]]; then
        fault "$page:$line: the link $target leads to no file"
    elif [[ $target == *'#'* && ! ${anchors[$file#${target#*#}]:-} ]]; then
        fault "$page:$line: the link $target leads to no heading"
    fi
}

records=$(for page in README.md docs/**/*.md; do awk -f "$here/page.awk" "$page" | sed "s|^|$page\t|"; done)
while IFS=$'\t' read -r page kind line name; do
    [[ $kind != anchor ]] || anchors[$page#$name]=1
done <<<"$records"
while IFS=$'\t' read -r page kind line target; do
    [[ $kind != link ]] || link_check "$page" "$line" "$target"
done <<<"$records"
for page in docs/**/*.md; do
    [[ ${listed[$page]:-} ]] || fault "README.md has no link to $page"
done

echo "$links links, $faults faults"
((links > 0 && faults == 0))
