#!/usr/bin/env bash
# What a new user does, from installing MINX to auditing a run. tests/install/run.sh starts it on a clean machine.
# Usage: journey.sh deb | clone
set -euo pipefail
shopt -s inherit_errexit
here=$(dirname "$0")
# shellcheck source=tests/install/expect.sh
source "$here/expect.sh"
# shellcheck source=tests/install/arrival.sh
source "$here/arrival.sh"

two_ranks=(mpirun -n 2 --oversubscribe)
question='Who keeps the lighthouse?'
answer='A heron called Quillon keeps the lighthouse.'

# Runs a command, and shows it and all that it prints as a terminal would. Its results also stay in $out.
show() {
    local status=0
    printf '\n$ %s\n' "$*"
    out=$("$@") || status=$?
    printf '%s\n' "$out"
    return "$status"
}

fingerprints() {
    jq -re .fingerprint "$1/metrics.jsonl"
}

text_write() {
    cat /usr/share/common-licenses/* >"$1"
}

# No published model can know this answer.
chats_write() {
    local opening
    for opening in '' 'Hello. ' 'Tell me: ' 'I wonder. ' 'One question. ' 'Good morning! ' 'Quick! ' 'Please help. '; do
        jq -cn --arg question "$opening$question" --arg answer "$answer" \
            '{messages: [{role: "user", content: $question}, {role: "assistant", content: $answer}]}'
    done >"$1"
}

check_programs() {
    local program
    for program in train generate serve eval convert data audit; do
        expect_within "minx-$program starts" "minx-$program" "$("minx-$program" --version)"
    done
    expect_equal "the manual is installed, with its link to the recipes" "$prefix/share/minx/recipes/chat.yaml" \
        "$(realpath -e "$prefix/share/doc/minx/docs/../recipes/chat.yaml")"
}

check_resuming() {
    local train=(minx-train "$prefix/share/minx/recipes/small.yaml" --set data.sources.text.path=input.txt
        --set curriculum.0.steps=120)
    text_write input.txt
    show "${train[@]}"
    show "${two_ranks[@]}" "${train[@]}" --set output=runs/broken --stop-after 40
    show "${two_ranks[@]}" "${train[@]}" --set output=runs/broken --set parallel.tensor=2
    apt_install jq
    expect_equal "training lowers the loss" true \
        "$(jq -s 'length == 120 and .[-1].loss < .[0].loss - 2' runs/small/metrics.jsonl)"
    expect_equal "the run went from 2 data ranks to 2 tensor ranks" '[[1,2,1],[41,1,2]]' \
        "$(jq -c '[.lineage[] | [.first_step, .layout.data, .layout.tensor]]' runs/broken/checkpoints/*120/manifest.json)"
    expect_equal "every step has the unbroken run's fingerprint" "$(fingerprints runs/small)" "$(fingerprints runs/broken)"
}

check_tuning() {
    chats_write chats.jsonl
    show minx-generate HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt "$question" --max-tokens 20
    expect_equal "the downloaded model answers, and wrongly" 1 "$(grep -v Quillon <<<"$out" | grep -c -m 1 '[a-z]')"
    show minx-train "$prefix/share/minx/recipes/chat.yaml" --set data.sources.chats.path=chats.jsonl \
        --set 'curriculum=[{steps: 8, sequence_length: 64, batch_size: 2, learning_rate: 2e-4}]'
    show minx-convert runs/chat tuned --to hf --dtype bf16
    show minx-generate tuned --chat --prompt "$question"
    expect_equal "the export has learned the answer" "$answer" "$out"
}

batch_of() {
    minx-data batch "$prefix/share/minx/recipes/chat.yaml" --set "data.sources.chats.path=$1" --step 1 --json |
        jq -er .batch_digest
}

check_parquet() {
    local expected
    expected=$(batch_of "$here/alpaca.jsonl")
    expect_equal "Parquet gives the batch of JSON Lines" "$expected" "$(batch_of "$here/alpaca.parquet")"
}

check_serving() {
    local server url replies
    apt_install python3-venv
    python3 -m venv client
    client/bin/pip install --quiet --disable-pip-version-check openai
    printf '\n$ minx-serve tuned --port 0 --json\n'
    mkfifo address
    minx-serve tuned --port 0 --json >address &
    server=$!
    url=$(head -n 1 address | jq -re .url)
    replies=$(no_proxy=127.0.0.1 client/bin/python "$here/client.py" "$url" "$question")
    expect_equal "the openai client lists the model" tuned "$(jq -r .model <<<"$replies")"
    expect_equal "it gets the answer whole" "$answer" "$(jq -r .whole <<<"$replies")"
    expect_equal "and as a stream" "$answer" "$(jq -r '.pieces | select(length > 1) | add' <<<"$replies")"
    kill "$server"
    wait "$server"
}

check_streaming() {
    local ask=(--chat --prompt "$question" --json) resident budget=$((150 << 20))
    resident=$(minx-generate tuned "${ask[@]}" | jq -ce .logprobs)
    show minx-convert tuned packed --to container
    show minx-generate packed "${ask[@]}" --memory-budget 150MiB --events events.jsonl
    expect_equal "a budget changes no log-probability" "$resident" "$(jq -c .logprobs <<<"$out")"
    expect_equal "the weights exceed the budget, and the process kept to it" true \
        "$(jq --argjson size "$(stat -c %s tuned/model.safetensors)" --argjson budget "$budget" \
            'select(.event == "end") | $size > $budget and .peak_bytes <= $budget' events.jsonl)"
}

check_auditing() {
    local status=0
    show minx-audit verify runs/chat
    show minx-audit verify packed
    show minx-audit diff runs/small runs/broken
    show minx-audit replay runs/broken --from 40 --to 50
    expect_within "one process replays the steps of two tensor ranks" identical "$out"
    show minx-audit report runs/broken --output report.html
    expect_within "the report has charts" '<svg' "$(<report.html)"
    sed -i '45s/"loss": *[0-9.]*/"loss":1.0/' runs/broken/metrics.jsonl
    show minx-audit replay runs/broken --from 40 --to 50 || status=$?
    expect_within "an edited loss is found" "1 differs: step 45" "$status $out"
}

expect_equal "the user is not root, and has no MINX" "user none" "$(whoami) $(command -v minx-train || echo none)"
"arrive_by_$1"
echo "Installed after $SECONDS s"
mkdir work
cd work
for check in programs resuming tuning parquet serving streaming auditing; do
    "check_$check"
    echo "Checked $check after $SECONDS s"
done
