/* The collectives in host memory, and resharding. It runs on 5 ranks, so that no binomial tree is full. */
#include <string.h>

#include "core/math/random.h"
#include "parallel/checkpoint/host_slices.h"
#include "tests/ranks/check.h"
#include "tests/support/backends.h"

static void a_broadcast_from_any_root_reaches_every_rank(const World *world, const char *folder)
{
    for (int root = 0; root < world->size; root++) {
        int value = 100 + world->rank;
        world_broadcast(world, root, &value, sizeof value);
        CHECK(value == 100 + root, "got %d from root %d", value, root);
    }
}

static void text_join(void *left, const void *right, int64_t bytes)
{
    size_t used = strlen(left);
    snprintf((char *)left + used, (size_t)bytes - used, "%s", (const char *)right);
}

static void an_all_reduce_combines_in_rank_order(const World *world, const char *folder)
{
    char text[1000] = {(char)('a' + world->rank)};
    world_all_reduce(world, text, sizeof text, text_join);
    CHECK(strcmp(text, "abcde") == 0, "got %s", text);
    CHECK(world_min(world, 7 - world->rank) == 3 && world_max(world, -world->rank) == 0, "extremes");
    CHECK(world_sum(world, UINT64_MAX) == UINT64_MAX - 4, "sums wrap around");
}

static void all_ranks_learn_the_first_failure(const World *world, const char *folder)
{
    Error error = {0};
    bool ok = world->rank < 3 || FAIL_INPUT(&error, "trouble %d", world->rank);
    CHECK(!world_all_ok(world, ok, &error), "rank %d went on", world->rank);
    CHECK(error.kind == ERROR_INPUT && strcmp(error.message, "on rank 3: trouble 3") == 0, "got %s", error.message);
}

static Range range_draw(uint64_t key, int64_t count)
{
    int64_t first = (int64_t)(random_bits(key, 0) % (uint64_t)count);
    return (Range){first, 1 + (int64_t)(random_bits(key, 1) % (uint64_t)(count - first))};
}

static Slice slice_create(Pool *pool, Range rows, Range columns)
{
    Slice slice = {.name = "w",
                   .values = tensor_shape(DTYPE_F32, rows.count, columns.count),
                   .first_row = rows.first,
                   .first_column = columns.first};
    slice.values.data = POOL_NEW(pool, float, tensor_numel(slice.values));
    return slice;
}

/* Each element is its own index in the whole tensor. */
static float element_at(const Slice *slice, int64_t index, int64_t global_columns)
{
    int64_t row = slice->first_row + index / slice->values.columns;
    return (float)(row * global_columns + slice->first_column + index % slice->values.columns);
}

/* Rank 1 holds all columns but the first, which rank 3 holds. The last tensor is too large to travel in one chunk. */
static void resharding_fills_any_rectangle_from_other_ranks(const World *world, const char *folder)
{
    enum { ROUNDS = 20 };
    for (uint64_t round = 0; round <= ROUNDS; round++) {
        Pool pool = {0};
        uint64_t key = random_bits(round, (uint64_t)world->rank);
        Range rows = {0, round < ROUNDS ? 1 + (int64_t)round : 2100};
        int64_t columns = rows.count + 1;
        bool holds = world->rank == 1 || world->rank == 3;
        Slice source = slice_create(&pool, rows, world->rank == 1 ? (Range){1, columns - 1} : (Range){0, 1});
        for (int64_t i = 0; i < tensor_numel(source.values); i++)
            ((float *)source.values.data)[i] = element_at(&source, i, columns);
        Slice target = slice_create(&pool, world->rank ? range_draw(key, rows.count) : rows, range_draw(~key, columns));
        slices_reshard(world, (SliceList){&source, holds}, test_backend_open(&pool, TEST_REFERENCE, 1),
                       (SliceList){&target, 1});
        for (int64_t i = 0; i < tensor_numel(target.values); i++)
            CHECK(((float *)target.values.data)[i] == element_at(&target, i, columns), "round %d", (int)round);
        pool_free(&pool);
    }
}

int main(void)
{
    static const RankTest tests[] = {
        RANK_TEST(a_broadcast_from_any_root_reaches_every_rank),
        RANK_TEST(an_all_reduce_combines_in_rank_order),
        RANK_TEST(all_ranks_learn_the_first_failure),
        RANK_TEST(resharding_fills_any_rectangle_from_other_ranks),
    };
    return rank_tests_main(tests, COUNT_OF(tests));
}
