#include "launch/audit/roofline/timing.h"

#include <math.h>

#include "core/log.h"

/* Launches rotate among sets of tensors that together are 4 times the largest L2 cache, so that weights come from
 * memory as a model's do. Sets of less than 1 MiB are activations, which stay in the cache in a model too. */
enum { ROTATED_BYTES = 256 * MIB, MAX_SETS = 64, SMALL_BYTES = 1 * MIB, SMALL_SETS = 2, MAX_LAUNCHES = 4096 };

typedef struct {
    Backend *backend;
    KernelLaunch launches[MAX_SETS];
    int64_t sets, next;
} Rotation;

/* Returns the seconds of one launch. */
static double batch_run(Rotation *rotation, int64_t count)
{
    backend_synchronize(rotation->backend, STREAM_COMPUTE);
    double start = clock_seconds();
    for (int64_t i = 0; i < count; i++) {
        KernelLaunch launch = rotation->launches[rotation->next++ % rotation->sets];
        launch.run(rotation->backend, launch.args);
    }
    backend_synchronize(rotation->backend, STREAM_COMPUTE);
    return (clock_seconds() - start) / (double)count;
}

/* The first launch loads code and chooses an algorithm, and the next ones find the size of a batch. */
static double seconds_measure(Rotation *rotation, double batch_seconds)
{
    batch_run(rotation, 1);
    int64_t count = 1;
    double first = batch_run(rotation, count);
    while (first * (double)count < 0.7 * batch_seconds && count < MAX_LAUNCHES) {
        count = (int64_t)fmin(MAX_LAUNCHES, ceil(batch_seconds / first));
        first = batch_run(rotation, count);
    }
    double second = batch_run(rotation, count);
    double third = batch_run(rotation, count);
    double median = fmax(fmin(first, second), fmin(fmax(first, second), third));
    return median;
}

bool case_time(KernelBenchmark blank, const TimedCase *timed, double batch_seconds, Timing *timing, Error *error)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(blank.backend);
    Arena arena = arena_create_dry_run();
    blank.pool = &pool;
    blank.arena = &arena;
    KernelBenchmark measured = blank;
    measured.backend = &tracing;
    timed->prepare(&measured, timed);
    *timing = (Timing){.flops = measured.flops, .bytes = measured.bytes};

    int64_t sets = min_i64(MAX_SETS, (int64_t)ceil(ROTATED_BYTES / measured.bytes));
    Rotation rotation = {.backend = blank.backend, .sets = measured.bytes < SMALL_BYTES ? SMALL_SETS : sets};
    ASSERT(rotation.sets > 0);
    bool ok = backend_reserve(&pool, blank.backend, rotation.sets * round_up(arena.peak, 4 * KIB), &arena, error);
    for (int64_t set = 0; ok && set < rotation.sets; set++) {
        KernelBenchmark benchmark = blank;
        timed->prepare(&benchmark, timed);
        rotation.launches[set] = benchmark.launch;
    }
    if (ok)
        timing->seconds = seconds_measure(&rotation, batch_seconds);
    pool_free(&pool);
    return ok;
}
