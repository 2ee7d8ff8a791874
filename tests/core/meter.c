/* Memory quotas and metered work. The expected sizes come from malloc's own statistics and from the kernel. */
#include "core/memory/meter.h"

#include <stdlib.h>

#include "core/math/random.h"
#include "core/system/host.h"
#include "tests/support/suite.h"

SUITE(meter);

Test(meter, large_reservations_leave_memory_for_small_ones_and_too_large_differs_from_busy)
{
    /* The limit is 120 MiB, of which large reservations may hold 105. */
    Quota quota = quota_create(128 * MIB);
    Reservation large = {&quota}, other = {&quota}, small = {&quota};
    cr_expect_eq(reservation_grow(&large, 105 * MIB + 1), RESERVE_TOO_LARGE);
    cr_expect_eq(reservation_grow(&large, INT64_MAX), RESERVE_TOO_LARGE);
    cr_expect_eq(reservation_guarantee(&large, 105 * MIB), RESERVE_OK);
    cr_expect_eq(reservation_grow(&other, MIB), RESERVE_BUSY);
    cr_expect_eq(reservation_grow(&small, 256 * KIB), RESERVE_OK);
    cr_expect_eq(reservation_grow(&large, 105 * MIB), RESERVE_OK);
    reservation_shrink(&large, 100 * MIB, 0);
    cr_expect_eq(quota_reserved(&quota), 105 * MIB + 256 * KIB);
    reservation_close(&large);
    reservation_close(&small);
    cr_expect_eq(quota_reserved(&quota), 0);
}

typedef struct {
    uint64_t seed;
    const Reservation *reservation;
    void *blocks[500];
    bool was_covered; /* the reservation covered all blocks after every step */
} Churn;

static int64_t churn_cost(Churn *churn)
{
    int64_t cost = 0;
    for (int i = 0; i < COUNT_OF(churn->blocks); i++)
        cost += meter_block_cost(churn->blocks[i]);
    return cost;
}

static void churn_run(void *context)
{
    Churn *churn = context;
    for (uint64_t step = 0; step < 3000; step++) {
        uint64_t bits = random_bits(churn->seed, step);
        void **block = &churn->blocks[bits % COUNT_OF(churn->blocks)];
        size_t size = 1 + (bits >> 16) % ((size_t)1 << (bits >> 40) % 18);
        enum { REALLOC, MALLOC, CALLOC, FREE } action = bits >> 62;
        if (action == REALLOC) {
            *block = realloc(*block, size);
        } else {
            free(*block);
            *block = NULL;
        }
        if (action == MALLOC)
            *block = malloc(size);
        else if (action == CALLOC)
            *block = calloc(size, 1);
        churn->was_covered &= churn->reservation->used >= churn_cost(churn);
    }
}

/* The sanitizers check that aborted work leaks nothing, and that nothing is freed twice. */
Test(meter, all_that_work_allocates_is_reserved_or_the_work_is_aborted)
{
    int aborted = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        Quota quota = quota_create((int64_t)(seed + 1) * 200 * KIB);
        Reservation reservation = {&quota};
        Churn churn = {.seed = seed, .reservation = &reservation, .was_covered = true};
        bool finished = meter_run(&reservation, churn_run, &churn) == RESERVE_OK;
        cr_expect(churn.was_covered);
        cr_expect_eq(quota_reserved(&quota), finished ? churn_cost(&churn) : 0, "seed %d", (int)seed);
        for (int i = 0; finished && i < COUNT_OF(churn.blocks); i++)
            free(churn.blocks[i]);
        if (!finished)
            aborted++;
    }
    cr_expect(aborted > 5 && aborted < 35, "%d", aborted);
}

static void tree_parse(void *text)
{
    json_decref(json_loads(text, 0, NULL));
}

Test(meter, jansson_is_stopped_within_the_quota_and_its_memory_goes_back_to_the_system)
{
    enum { OBJECTS = 1000000 };
    char *text = POOL_NEW(test_pool(), char, 3 * OBJECTS + 3);
    char *end = stpcpy(text, "[");
    for (int i = 0; i < OBJECTS; i++)
        end = stpcpy(end, i + 1 < OBJECTS ? "{}," : "{}]");
    meter_install();
    Quota quota = quota_create(32 * MIB);
    Reservation reservation = {&quota};
    int64_t before = host_memory_peak();
    cr_expect_eq(meter_run(&reservation, tree_parse, text), RESERVE_TOO_LARGE);
    cr_expect_eq(quota_reserved(&quota), 0);
#ifndef __SANITIZE_ADDRESS__
    int64_t growth = host_memory_peak() - before;
    cr_expect(growth > 16 * MIB && growth < 32 * MIB, "%lld", (long long)growth);
    cr_expect_lt(KIB * strtol(host_read_value(test_pool(), "/proc/self/status", "VmRSS"), NULL, 10), before + 4 * MIB);
#endif
    cr_expect_gt(before, 0);
}

static void endless_run(void *context)
{
    Reservation *reservation = context;
    for (int64_t step = 0;; step++) {
        reservation->cancelled = step == 1000;
        meter_check_cancelled();
    }
}

Test(meter, cancelled_work_is_aborted_though_it_allocates_nothing)
{
    Quota quota = quota_create(MIB);
    Reservation reservation = {&quota};
    cr_expect_neq(meter_run(&reservation, endless_run, &reservation), RESERVE_OK);
    cr_expect_null(meter_current());
}
