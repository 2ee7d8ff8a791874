# shellcheck shell=bash
# Assertions for scripts. Each takes what is claimed, what was expected and what came, and ends the script if it fails.

expect_equal() {
    if [[ -z $2 || $2 != "$3" ]]; then
        printf 'FAILED: %s\n  expected: %s\n  got:      %s\n' "$1" "$2" "$3" >&2
        exit 1
    fi
    echo "ok: $1"
}

expect_within() {
    expect_equal "$1" "$2" "$(grep -oF -m 1 -- "$2" <<<"$3" || echo "$3")"
}
