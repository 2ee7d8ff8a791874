/* Collectives over small host values. Runs on 5 ranks, so that no tree is full. */
#include <string.h>

#include "tests/ranks/check.h"

static void every_root_reaches_every_rank(const World *world, const char *folder)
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

static void values_combine_in_rank_order(const World *world, const char *folder)
{
    char text[1000] = {(char)('a' + world->rank)};
    world_combine(world, text, sizeof text, text_join);
    CHECK(strcmp(text, "abcde") == 0, "got %s", text);
    CHECK(world_min(world, 7 - world->rank) == 3 && world_max(world, -world->rank) == 0, "extremes");
    CHECK(world_sum(world, UINT64_MAX) == UINT64_MAX - 4, "sums wrap around");
}

static void all_ranks_learn_the_first_failure(const World *world, const char *folder)
{
    Error error = {0};
    bool ok = world->rank < 3 || FAIL_INPUT(&error, "trouble %d", world->rank);
    CHECK(!world_agree(world, ok, &error), "rank %d went on", world->rank);
    CHECK(error.kind == ERROR_INPUT && strcmp(error.message, "on rank 3: trouble 3") == 0, "got %s", error.message);
}

int main(void)
{
    static const RankTest tests[] = {
        RANK_TEST(every_root_reaches_every_rank),
        RANK_TEST(values_combine_in_rank_order),
        RANK_TEST(all_ranks_learn_the_first_failure),
    };
    return rank_tests_main(tests, COUNT_OF(tests));
}
