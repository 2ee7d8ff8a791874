# shellcheck shell=bash
# Starts, watches and kills training jobs on random layouts. Their messages go to the file "log".

: "${recipe:?}" "${run:?}"
mpirun=(mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl 'self,vader' --mca oob_tcp_if_include lo)
# What starts the next job. By default, ranks that outlive a killed one get no grace.
launcher=("${mpirun[@]}" --mca odls_base_sigkill_timeout 0)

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

# Starts the run on a new layout, with any further options, and sets `job`. Each rank notes its process id in a file.
job_start() {
    layout_draw
    rm -f rank-*
    # shellcheck disable=SC2016
    "${launcher[@]}" -n "$ranks" sh -c 'echo $$ >rank-$OMPI_COMM_WORLD_RANK; exec "$@"' - \
        minx-train "$recipe" --threads 1 --set "output=$run" --set "parallel=$layout" "$@" >>log 2>&1 &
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
    if [[ -e $run/metrics.jsonl ]]; then wc -l <"$run/metrics.jsonl"; else echo 0; fi
}

has_reached() {
    (($(steps_count) >= $1))
}

has_trained() {
    grep -q '^step ' log
}

# Pruning also leaves a .partial folder, but never the newest.
is_saving() {
    local folders=("$run"/checkpoints/step-*[0-9l])
    ((${#folders[@]})) && [[ ${folders[-1]} == *.partial ]]
}

sleep_up_to_milliseconds() {
    local pause
    printf -v pause '0.%03d' $((RANDOM % $1))
    sleep "$pause"
}

# Sets `status`.
job_await_end() {
    local deadline=$((SECONDS + 300))
    while ranks_are_alive; do
        ((SECONDS < deadline)) || fail "the ranks do not end"
        sleep 0.02
    done
    # Open MPI 4's mpirun can deadlock when a rank dies while MPI is starting. It gets 10 s once the ranks have ended.
    deadline=$((SECONDS + 10))
    while kill -0 "$job" 2>/dev/null; do
        ((SECONDS < deadline)) || kill -9 "$job"
        sleep 0.02
    done
    status=0
    wait "$job" || status=$?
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
    job_await_end
    ((status == 137)) || fail "a killed job exited with $status"
}
