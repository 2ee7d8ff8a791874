/* The records that a source drops: as overlong, as bad, or as duplicates of its validation records. */
#include "data/sources/drop_limits.h"
#include "core/buffer.h"
#include "core/math/rng.h"
#include "data/packing/packed_rows.h"
#include "kernels/ops.h"
#include "tests/data/support/datasets.h"

SUITE(drop_limits);

static void lines_append(Buffer *text, const char *line, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        buffer_append(text, text_of(line));
}

static void buffer_put(const char *name, Buffer *text)
{
    bytes_put(name, text->bytes, text->size);
    free(text->bytes);
    *text = (Buffer){0};
}

static void lines_put(const char *name, const char *first, int64_t first_count, const char *second,
                      int64_t second_count)
{
    Buffer text = {0};
    lines_append(&text, first, first_count);
    lines_append(&text, second, second_count);
    buffer_put(name, &text);
}

/* Returns a prompt with a completion that come to `tokens`, with the end token. */
static const char *record_of_length(int64_t tokens)
{
    return pool_format(test_pool(), "{\"prompt\": \"p\", \"completion\": \"%*s\"}\n", (int)tokens - 2, "");
}

static TestDataset *source_load(const char *source, int64_t length)
{
    const char *stages = "[{steps: 9, sequence_length: %d, batch_size: 1, learning_rate: 1}]";
    return test_dataset_load((DatasetRequest){one_source("%s", source), pool_format(test_pool(), stages, (int)length)});
}

static bool source_passes(const char *source, int64_t length)
{
    TestDataset *loaded = source_load(source, length);
    return drop_limits_check(&(Log){0}, &loaded->dataset, &loaded->curriculum, NULL, test_error());
}

Test(drop_limits, dropping_more_than_5_percent_as_overlong_needs_a_choice)
{
    lines_put("five.jsonl", record_of_length(8), 95, record_of_length(9), 5);
    lines_put("six.jsonl", record_of_length(8), 94, record_of_length(9), 6);
    ASSERT_OK(source_passes("path: five.jsonl", 8));
    expect_refused(source_passes("path: six.jsonl", 8),
                   "would drop 6 of its 100 conversations, which have more than 8 tokens; sequence_length 9 keeps 99%");
    ASSERT_OK(source_passes("path: six.jsonl, overlong: drop", 8) &&
              source_passes("path: six.jsonl, overlong: truncate", 8));
}

Test(drop_limits, overlong_validation_records_are_set_against_the_whole_source)
{
    lines_put("short.jsonl", record_of_length(8), 94, "", 0);
    lines_put("few.jsonl", record_of_length(8), 1, record_of_length(9), 1);
    lines_put("many.jsonl", record_of_length(8), 1, record_of_length(9), 6);
    ASSERT_OK(source_passes("path: short.jsonl, validation: few.jsonl", 8));
    expect_refused(source_passes("path: short.jsonl, validation: many.jsonl", 8), "drop 6 of its 7 held-out");
}

Test(drop_limits, the_suggested_length_is_the_shortest_that_keeps_99_percent)
{
    for (int seed = 0; seed < 6; seed++) {
        Rng rng = rng_create("ample", seed);
        int64_t count = rng_integer(&rng, 20, 700);
        int64_t *lengths = POOL_NEW(test_pool(), int64_t, count);
        Buffer text = {0};
        for (int64_t i = 0; i < count; i++) {
            lengths[i] = i ? rng_integer(&rng, 3, 900) : 3;
            lines_append(&text, record_of_length(lengths[i]), 1);
        }
        const char *name = pool_format(test_pool(), "%d.jsonl", seed);
        buffer_put(name, &text);
        int64_t suggested = source_load(pool_format(test_pool(), "path: %s", name), 3)
                                ->dataset.sources->train.packings->suggested_shape.sequence_length;
        int64_t kept = 0, kept_by_less = 0;
        for (int64_t i = 0; i < count; i++) {
            kept += lengths[i] <= suggested;
            kept_by_less += lengths[i] < suggested;
        }
        cr_expect(100 * kept >= 99 * count && 100 * kept_by_less < 99 * count, "seed %d", seed);
    }
    /* Such lengths are rounded up to a power of two. */
    lines_put("huge.jsonl", record_of_length(3), 1, record_of_length(300000), 1);
    cr_expect_eq(source_load("path: huge.jsonl", 3)->dataset.sources->train.packings->suggested_shape.sequence_length,
                 1 << 19);
}

Test(drop_limits, truncation_keeps_the_start_of_a_record_if_it_has_a_trained_token)
{
    text_put("a.jsonl",
             "{\"prompt\": \"ab\", \"completion\": \"cdef\"}\n{\"prompt\": \"uvwx\", \"completion\": \"y\"}");
    TestDataset *loaded = source_load("path: a.jsonl, overlong: truncate", 4);
    const PackedRows *packed = loaded->dataset.sources->train.packings;
    cr_expect(packed->rows == 1 && packed->tokens == 4 && packed->truncated == 1 && packed->dropped == 1);
    Batch batch = batch_at(&loaded->sampler, 1);
    cr_expect_arr_eq(batch.input_ids, ((int32_t[]){'a', 'b', 'c', 'd'}), 4 * sizeof(int32_t));
    cr_expect_arr_eq(batch.targets, ((int32_t[]){IGNORE_INDEX, 'c', 'd', IGNORE_INDEX}), 4 * sizeof(int32_t));
}

#define GOOD "{\"text\": \"good\"}\n"
#define BAD "{\"text\": 1}\n"

static bool skipping_is_advised(const char *name)
{
    cr_assert_null(test_dataset_try_load((DatasetRequest){one_source("path: %s", name)}));
    return strstr(test_error()->message, "on_error: skip") != NULL;
}

Test(drop_limits, skipping_is_advised_only_where_it_would_leave_most_records)
{
    lines_put("one.jsonl", BAD, 1, GOOD, 3000);
    lines_put("all.jsonl", BAD, 3000, "", 0);
    lines_put("most.jsonl", GOOD, 3, BAD, 30);
    lines_put("kinds.jsonl", GOOD, 30, record_of_length(3), 1);
    cr_expect(skipping_is_advised("one.jsonl"));
    EXPECT_CONTAINS(test_error()->message, "one.jsonl:1: ");
    cr_expect(!skipping_is_advised("all.jsonl") && !skipping_is_advised("kinds.jsonl") &&
              !skipping_is_advised("most.jsonl"));
    EXPECT_CONTAINS(test_error()->message, "most.jsonl:4: ");
    /* Skipping would only lead to the damaged file. */
    lines_put("d/a.jsonl", GOOD, 9, BAD, 1);
    text_put("d/b.jsonl.gz", "\x1f\x8b?");
    cr_expect_not(skipping_is_advised("d"));
    EXPECT_CONTAINS(test_error()->message, "a.jsonl:10: ");
}

Test(drop_limits, skipping_that_leaves_next_to_nothing_is_refused)
{
    lines_put("tenth.jsonl", GOOD, 10, BAD, 90);
    lines_put("less.jsonl", GOOD, 9, BAD, 91);
    ASSERT_OK(source_passes("path: tenth.jsonl, on_error: skip", 8));
    expect_refused(source_passes("path: less.jsonl, on_error: skip", 8), "has 100 records, of which 91 are bad");
    expect_refused(source_passes("path: tenth.jsonl, validation: less.jsonl, on_error: skip", 8), "validation has 100");
}

static const DataSource *deduplicated(const char *paths)
{
    return test_dataset_load((DatasetRequest){one_source("%s, filters: {deduplicate: true}", paths)})->dataset.sources;
}

Test(drop_limits, a_deduplicated_record_that_is_held_out_is_not_trained_on)
{
    text_put("a.jsonl",
             "{\"text\": \"a\"}\n{\"text\": \"b\"}\n{\"text\": \"c\"}\n{\"text\": \"b\"}\n{\"text\": \"a\"}\n");
    text_put("b.jsonl", "{\"text\": \"b\"}\n{\"text\": \"z\"}\n");
    text_put("c.txt", "c");
    const DataSource *source = deduplicated("path: a.jsonl, validation: b.jsonl");
    cr_expect_str_eq(corpus_text(&source->train), "a|c|");
    cr_expect_str_eq(corpus_text(&source->validation), "b|z|");
    cr_expect(source->train.token_cache->result_counts[RECORD_IN_VALIDATION] == 2 &&
              source->train.token_cache->result_counts[RECORD_DUPLICATE] == 1);
    cr_expect_str_eq(corpus_text(&deduplicated("path: a.jsonl, validation: c.txt")->train), "a|b|");
    cr_expect_str_eq(corpus_text(&deduplicated("path: a.jsonl")->train), "a|b|c|");
}

Test(drop_limits, thousands_of_held_out_conversations_are_all_kept_out_of_training)
{
    for (int part = 0; part < 2; part++) {
        Buffer text = {0};
        for (int i = 0; i < 2500; i++)
            lines_append(&text, pool_format(test_pool(), "{\"prompt\": \"%d\", \"completion\": \".\"}\n", i + part), 1);
        buffer_put(part ? "held.jsonl" : "all.jsonl", &text);
    }
    cr_expect_str_eq(corpus_text(&deduplicated("path: all.jsonl, validation: held.jsonl")->train), "0.|");
}
