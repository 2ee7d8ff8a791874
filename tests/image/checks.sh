#!/usr/bin/env bash
# What run.sh does once it is in its own namespaces. Usage: checks.sh FIXTURES WORK
set -euo pipefail
fixtures=$1 work=$2

ip link set lo up
cp -r "$fixtures" "$work/fixtures"
chmod -R a+rX "$work/fixtures"
install -d -o 1000 "$work/model"
container=$(buildah from --pull-never localhost/minx-node)

inside() {
    buildah run --isolation chroot --env MINX_API_KEY=secret --volume "$work/fixtures:/fixtures" \
        --volume "$work/model:/model" "$container" -- "$@"
}

ask() {
    curl --silent --fail --noproxy '*' --header 'Authorization: Bearer secret' "${@:2}" "http://127.0.0.1:8000$1"
}

inside minx-train /fixtures/proofs/recipe.yaml --set output=/model

# buildah runs no entry point by itself.
mapfile -t command < <(buildah inspect --type image localhost/minx-node | jq -r '.OCIv1.config | .Entrypoint + .Cmd | .[]')
if buildah run --isolation chroot --volume "$work/model:/model" "$container" -- timeout 20 "${command[@]}" 2>"$work/keyless"; then
    exit 1
fi
grep -q 'does not start without an API key' "$work/keyless"
inside "${command[@]}" &
ask /health --retry 30 --retry-connrefused --retry-delay 1 >/dev/null
ask /v1/completions --data '{"prompt": "a", "max_tokens": 4, "ignore_eos": true}' | jq -e '.usage.completion_tokens == 4' >/dev/null
ask /api/v1/pow/versions | jq -e '.minx.image == "minx-node"' >/dev/null
echo "ok: the image boots and serves, and only with a key"

inside minx-audit poc-matrix /model --memory-budget 200MiB
inside cat poc-matrix/matrix.json |
    jq -e '.cells.passed == 38 and .image.result == "pass" and ([.scenarios[] | .self, .cross | .max_distance] | max) == 0' >/dev/null
echo "ok: all 38 cells pass with distance 0"
