#!/usr/bin/env bash
# Started by run.sh in new namespaces. The seed chooses each layout, victim and delay.
set -euo pipefail
shopt -s inherit_errexit nullglob
recipe=$(realpath -- "$(dirname "$0")/recipe.yaml")
export PATH=$1:$PATH TMPDIR=$2 XDG_CACHE_HOME=$2/cache OMP_WAIT_POLICY=passive CUDA_VISIBLE_DEVICES=
cd "$2"
kills=$3
RANDOM=$4

mpirun=(mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl 'self,vader' --mca oob_tcp_if_include lo
    --mca odls_base_sigkill_timeout 0)

fail() {
    tail -n 30 log
    echo "FAILED: $1"
    exit 1
}

# Sets `ranks`, at most 8, and `layout`.
layout_draw() {
    local data tensor pipeline context shards=(optimizer full) recomputes=(none full)
    ranks=9
    while ((ranks > 8)); do
        data=$((1 + RANDOM % 3)) tensor=$((1 + RANDOM % 2)) pipeline=$((1 + RANDOM % 3)) context=$((1 + RANDOM % 2))
        ranks=$((data * tensor * pipeline * context))
    done
    layout="{data: $data, tensor: $tensor, pipeline: $pipeline, context: $context, micro_batch: $((1 + RANDOM % 3))"
    layout+=", shard: ${shards[RANDOM % 2]}, recompute: ${recomputes[RANDOM % 2]}}"
}

# Starts the run in the given folder on a new layout, and sets `job`. Each rank notes its process id in a file.
job_start() {
    layout_draw
    rm -f rank-*
    # shellcheck disable=SC2016
    "${mpirun[@]}" -n "$ranks" sh -c 'echo $$ >rank-$OMPI_COMM_WORLD_RANK; exec "$@"' - \
        minx-train "$recipe" --threads 1 --set "output=$1" --set "parallel=$layout" "${@:2}" >>log 2>&1 &
    job=$!
}

await() {
    local deadline=$((SECONDS + 300))
    until "$@"; do
        kill -0 "$job" 2>/dev/null || fail "the job ended by itself"
        ((SECONDS < deadline)) || fail "waited too long for: $*"
        sleep 0.001
    done
}

ranks_have_started() {
    local rank
    for ((rank = 0; rank < ranks; rank++)); do
        [[ -s rank-$rank ]] || return 1
    done
}

ranks_are_alive() {
    local file
    for file in rank-*; do
        ! grep -qs '^State:.[^Z]' "/proc/$(<"$file")/status" || return 0
    done
    return 1
}

steps_count() {
    if [[ -e run/metrics.jsonl ]]; then wc -l <run/metrics.jsonl; else echo 0; fi
}

has_reached() {
    (($(steps_count) >= $1))
}

has_trained_since() {
    tail -n "+$(($1 + 1))" log | grep '^step ' >/dev/null
}

# Pruning also leaves a .partial folder, but never the newest.
is_saving() {
    local folders=(run/checkpoints/step-*)
    ((${#folders[@]})) && [[ ${folders[-1]} == *.partial ]]
}

sleep_up_to_milliseconds() {
    local pause
    printf -v pause '0.%03d' $((RANDOM % $1))
    sleep "$pause"
}

# One rank, or all of them and mpirun, as when the power fails.
job_kill() {
    local victims
    if ((RANDOM % 2)); then
        mapfile -t victims <"rank-$((RANDOM % ranks))"
    else
        mapfile -t victims < <(cat rank-*)
        victims+=("$job")
    fi
    kill -9 "${victims[@]}" 2>/dev/null || true
    # Open MPI 4's mpirun can deadlock when a rank dies while MPI is starting. It gets 10 s once the ranks have ended.
    local status=0 deadline=$((SECONDS + 300))
    while ranks_are_alive; do
        ((SECONDS < deadline)) || fail "ranks outlived the one that was killed"
        sleep 0.05
    done
    deadline=$((SECONDS + 10))
    while kill -0 "$job" 2>/dev/null; do
        ((SECONDS < deadline)) || kill -9 "$job"
        sleep 0.05
    done
    wait "$job" || status=$?
    ((status == 137)) || fail "a killed job exited with $status"
}

# Trains on a little, and then the same steps in one go on one rank.
expect_unbroken() {
    local steps=$(($(wc -l <"$1/metrics.jsonl") + 5))
    job_start "$1" --stop-after "$steps"
    wait "$job" || fail "the last resume of $1 failed"
    ! grep warning log || fail "a resume found something damaged"
    rm -rf calm
    minx-train "$recipe" --threads 1 --set output=calm --set checkpoint.every=0 --stop-after "$steps" >result 2>>log
    [[ $(wc -l <"$1/metrics.jsonl") == "$steps" ]] || fail "$1 does not have $steps lines of metrics"
    diff <(sed 's/"seconds": [^,]*//' calm/metrics.jsonl) <(sed 's/"seconds": [^,]*//' "$1/metrics.jsonl") ||
        fail "$1 differs from the unbroken run"
    echo "ok: all $steps steps of $1 are the unbroken run's, each once, and end on its $(grep fingerprint result)"
}

check_kills() {
    local round logged target moment starting=0 saving=0
    for ((round = 0; round < kills; round++)); do
        logged=$(wc -l <log)
        target=$(steps_count)
        ((target += 1 + RANDOM % 4))
        job_start run
        await ranks_have_started
        moment=$((RANDOM % 6))
        if ((moment == 0)); then
            sleep_up_to_milliseconds 600
        else
            await has_trained_since "$logged"
            await has_reached "$target"
            ((moment > 2)) || await is_saving
            sleep_up_to_milliseconds $((moment > 2 ? 200 : 30))
        fi
        job_kill 2>>log
        # A job clears away unfinished saves before it trains, so one that is there now is its own.
        if ! has_trained_since "$logged"; then
            ((++starting))
        elif is_saving; then
            ((++saving))
        fi
    done
    echo "$kills kills: $saving inside a save, $starting before the first step, $((kills - saving - starting)) elsewhere"
    ((saving > 0)) || fail "no kill fell inside a save"
    expect_unbroken run
}

# Each round the disk has a random amount of room left. In every third it is a few pages, which the metrics fill.
check_full_disk() {
    local round status used room every rounds=12
    mkdir disk
    mount -t tmpfs tmpfs disk
    for ((round = 0; round < rounds; round++)); do
        used=$(df --output=used -k disk | tail -n 1)
        room=$((6000 + RANDOM % 24000)) every=3
        ((round % 3 != 2)) || room=$((4 * (RANDOM % 3))) every=0
        mount -o "remount,size=$((used + room))k" disk
        job_start disk/run --set "checkpoint={every: $every, keep: 1000}"
        status=0
        wait "$job" || status=$?
        ((status == 1)) || fail "a job on a full disk exited with $status"
        (($(grep -c 'No space left on device' log) > round)) || fail "a job did not name the full disk"
    done
    echo "$rounds full disks, met in: $(grep -o '[^/ ]*: No space' log | sed 's/[-.:].*//' | sort | uniq -c | xargs)"
    mount -o remount,size=50% disk
    expect_unbroken disk/run
}

: >log
check_kills
: >log
check_full_disk
