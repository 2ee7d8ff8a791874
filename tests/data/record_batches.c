/* Which objective a source serves, and which pairs or prompts each step gets. */
#include "tests/data/support/record_batches.h"

#include "core/math/rng.h"
#include "data/sources/drop_limits.h"
#include "tests/data/support/data_files.h"

SUITE(record_batches);

#define SHAPE "steps: 2, sequence_length: 64, batch_size: 2"
#define SFT_STAGE STAGE(SHAPE)
#define DPO_STAGE STAGE(SHAPE ", " DPO)
#define GRPO_STAGE STAGE(SHAPE ", " GRPO)
#define SOURCES "{chats: {path: chats.jsonl}, pairs: {path: pairs.jsonl}, prompts: {path: prompts.jsonl}}"

/* Record i has the prompt `letter` and i, and i % 7 more tokens in its chosen side. */
static void numbered_put(const char *path, char letter, int first, int count)
{
    const char *lines = "";
    for (int i = first; i < first + count; i++)
        lines = pool_format(test_pool(), "%s{`prompt`: `%c%02d`, `chosen`: `+%.*s`, `rejected`: `-`}\n", lines, letter,
                            i, i % 7, "......");
    records_put(path, lines);
}

static int record_number(const RecordBatch *batch, int64_t index)
{
    return (int)strtol(record_text(batch, index) + 1, NULL, 10);
}

static void sources_put(void)
{
    records_put("chats.jsonl", "{`prompt`: `Q`, `completion`: `A`}");
    records_put("pairs.jsonl", "\n{`prompt`: `Q`, `chosen`: `A`, `rejected`: `B`}");
    records_put("prompts.jsonl", "{`prompt`: `Q`}");
}

static const char *load_error(const char *sources, const char *stages)
{
    cr_assert_null(test_dataset_try_load((DatasetRequest){pool_format(test_pool(), "{sources: %s}", sources), stages}));
    return test_error()->message;
}

static void expect_one_source_each(const TestDataset *loaded)
{
    for (int stage = 0; stage < 3; stage++)
        for (int source = 0; source < 3; source++)
            cr_expect_eq(loaded->curriculum.stages[stage].mixture[source] > 0.0, stage == source);
    RecordBatch pairs = records_at(&loaded->sampler, 3);
    RecordBatch prompts = records_at(&loaded->sampler, 5);
    cr_expect_str_eq(record_text(&pairs, 1), "Q«A|»«B|»");
    cr_expect_str_eq(record_text(&prompts, 1), "Q {`prompt`:`Q`}");
}

Test(record_batches, each_stage_takes_the_sources_whose_keys_show_its_objective_even_once_the_files_are_gone)
{
    sources_put();
    DatasetRequest request = {"{cache: c, from_cache: true, sources: " SOURCES "}",
                              "[" SFT_STAGE "," DPO_STAGE "," GRPO_STAGE "]"};
    expect_one_source_each(test_dataset_load(request));
    command_run("rm chats.jsonl pairs.jsonl prompts.jsonl");
    expect_one_source_each(test_dataset_load(request));
}

Test(record_batches, a_mixture_or_the_only_objective_decides_before_the_keys_do)
{
    records_put("a.jsonl", "{`prompt`: `Q`, `completion`: `A`, `chosen`: `B`, `rejected`: `C`}");
    TestDataset *loaded = test_dataset_load((DatasetRequest){one_source("path: a.jsonl"), "[" SFT_STAGE "]"});
    cr_expect_str_eq(corpus_text(&loaded->dataset.sources->train), "QA|");
    loaded = test_dataset_load((DatasetRequest){"{sources: {a: {path: a.jsonl}, b: {path: a.jsonl}}}",
                                                "[" STAGE(SHAPE ", mixture: {a: 1}") "," DPO_STAGE "]"});
    cr_expect_str_eq(corpus_text(&loaded->dataset.sources->train), "QA|");
    RecordBatch pairs = records_at(&loaded->sampler, 3);
    cr_expect_str_eq(record_text(&pairs, 0), "Q«B|»«C|»");
    cr_expect_eq(pairs.sources[0], 1);
}

Test(record_batches, sources_and_stages_that_do_not_fit_each_other_are_refused)
{
    sources_put();
    EXPECT_CONTAINS(load_error(SOURCES, "[" STAGE(SHAPE ", mixture: {pairs: 1}") "," STAGE(
                                            SHAPE ", mixture: {pairs: 1}, " DPO) "]"),
                    "gives the source 'pairs' to dpo, but the stage 'stage-1' reads it for sft");
    EXPECT_CONTAINS(load_error(SOURCES, "[" SFT_STAGE "," DPO_STAGE "]"),
                    "prompts has records for grpo, which no stage");
    EXPECT_CONTAINS(load_error("{chats: {path: chats.jsonl}}", "[" SFT_STAGE "," DPO_STAGE "]"),
                    "has no source for its objective, dpo: 'chats' is read for sft");
    EXPECT_CONTAINS(load_error("{s: {path: pairs.jsonl}}", "[" SFT_STAGE "]"), "columns: {completion: chosen}");
    EXPECT_CONTAINS(load_error("{s: {path: chats.jsonl, columns: {chosen: completion}}}", "[" SFT_STAGE "]"),
                    "names chosen, which only dpo reads");
    EXPECT_CONTAINS(load_error("{s: {path: prompts.jsonl, field: prompt}}", "[" GRPO_STAGE "]"), "makes documents");
    EXPECT_CONTAINS(load_error("{s: {path: prompts.jsonl, overlong: truncate}}", "[" GRPO_STAGE "]"),
                    "cannot be truncate");
    EXPECT_CONTAINS(load_error("{s: {path: " SOURCE_FOLDER "/tests/fixtures/megatron/uint16}}", "[" DPO_STAGE "]"),
                    "Megatron's files hold only documents");
}

Test(record_batches, every_epoch_visits_each_record_once_whatever_the_files_and_the_lengths)
{
    Rng rng = {21};
    for (int trial = 0; trial < 6; trial++) {
        int count = (int)rng_integer(&rng, 12, 30);
        int divide = (int)rng_integer(&rng, 1, count - 1);
        numbered_put("a.jsonl", 'a', 0, divide);
        numbered_put("b.jsonl", 'a', divide, count - divide);
        const char *objective = trial % 2 ? GRPO : DPO;
        /* The second stage takes over within the first epoch, with another length. */
        const char *stages = pool_format(test_pool(),
                                         "[" STAGE("steps: 5, sequence_length: 64, batch_size: 1, %s") "," STAGE(
                                             "epochs: 2, sequence_length: 23, batch_size: 1, %s") "]",
                                         objective, objective);
        TestDataset *loaded = test_dataset_load(
            (DatasetRequest){.data = one_source("path: [a.jsonl, b.jsonl]"), .stages = stages, .part_sizes = {1, MIB}});
        cr_assert_eq(curriculum_steps(&loaded->curriculum), 5 + 2 * count);
        int orders[2][30] = {0};
        for (int epoch = 0; epoch < 2; epoch++) {
            uint64_t seen = 0;
            for (int i = 0; i < count; i++) {
                RecordBatch batch = records_at(&loaded->sampler, epoch * count + i + 1);
                orders[epoch][i] = record_number(&batch, 0);
                seen |= 1ull << orders[epoch][i];
            }
            cr_expect_eq(seen, (1ull << count) - 1);
        }
        cr_expect_arr_neq(orders[0], orders[1], sizeof orders[0]);
    }
}

Test(record_batches, a_mixture_counts_pairs_and_not_their_tokens)
{
    numbered_put("a.jsonl", 'a', 0, 6);
    records_put("b.jsonl", "{`prompt`: `b, which is far longer than the others`, `chosen`: `+`, `rejected`: `-`}");
    const char *data = "{sources: {a: {path: a.jsonl}, b: {path: b.jsonl}}}";
    const char *stages = "[" STAGE("steps: 1, sequence_length: 64, batch_size: 28, " DPO) "," STAGE(
        "steps: 1, sequence_length: 64, batch_size: 28, mixture: {a: 1, b: 3}, " DPO) "]";
    TestDataset *loaded = test_dataset_load((DatasetRequest){data, stages});
    for (int step = 1; step <= 2; step++) {
        RecordBatch batch = records_at(&loaded->sampler, step);
        int from_b = 0;
        for (int64_t i = 0; i < batch.count; i++) {
            cr_expect_eq(record_text(&batch, i)[0], 'a' + batch.sources[i]);
            from_b += batch.sources[i];
        }
        cr_expect_eq(from_b, step == 1 ? 4 : 21);
    }
}

Test(record_batches, validation_records_are_read_by_index_and_only_by_their_own_objective)
{
    numbered_put("a.jsonl", 'a', 0, 10);
    numbered_put("b.jsonl", 'b', 0, 3);
    numbered_put("held.jsonl", 'b', 50, 1);
    TestDataset *loaded = test_dataset_load((DatasetRequest){
        "{sources: {a: {path: a.jsonl, validation: 0.2}, b: {path: b.jsonl, validation: held.jsonl}, "
        "c: {path: a.jsonl, validation: 0.3}, d: {path: a.jsonl, validation: 0.5}}}",
        "[" DPO_STAGE "," STAGE(SHAPE ", mixture: {c: 1}, " GRPO) "," STAGE(SHAPE ", mixture: {d: 1}, " GRPO) "]"});
    const CurriculumStage *stages = loaded->curriculum.stages;
    cr_expect_eq(dataset_validation_rows(&loaded->dataset, (BatchShape){.sequence_length = 64}), 0);
    cr_expect_eq(dataset_validation_records(&loaded->dataset, &stages[1]), 3);
    cr_expect_eq(dataset_validation_records(&loaded->dataset, &stages[2]), 5);
    cr_assert_eq(dataset_validation_records(&loaded->dataset, &stages[0]), 3);
    RecordBatch batch;
    ASSERT_OK(dataset_read_validation_records(test_pool(), &loaded->dataset, stages, (int64_t[]){2, 0, 1}, 3, &batch,
                                              test_error()));
    cr_expect_str_eq(record_text(&batch, 0), "b50«+.|»«-|»");
    cr_expect_str_eq(record_text(&batch, 1), "a08«+.|»«-|»");
    cr_expect_str_eq(record_text(&batch, 2), "a09«+..|»«-|»");
    cr_expect_arr_eq(batch.sources, ((int[]){1, 0, 0}), 3 * sizeof(int));
}

static TestDataset *epoch_load(const char *settings, int length, const char *objective)
{
    const char *stages =
        pool_format(test_pool(), "[" STAGE("epochs: 1, sequence_length: %d, batch_size: 1, %s") "]", length, objective);
    return test_dataset_load((DatasetRequest){one_source("%s", settings), stages});
}

static const char *drop_error(const TestDataset *loaded)
{
    cr_assert_not(drop_limits_check(&(Log){0}, &loaded->dataset, &loaded->curriculum, NULL, test_error()));
    return test_error()->message;
}

Test(record_batches, a_pair_is_overlong_by_its_longer_side_and_each_side_is_truncated)
{
    numbered_put("a.jsonl", 'a', 0, 7);
    TestDataset *loaded = epoch_load("path: a.jsonl", 8, DPO);
    cr_expect_eq(curriculum_steps(&loaded->curriculum), 4);
    EXPECT_CONTAINS(drop_error(loaded),
                    "would drop 3 of its 7 pairs, which have more than 8 tokens; sequence_length 11");
    records_put("a.jsonl", "{`prompt`: `abc`, `chosen`: `1`, `rejected`: `2345`}\n"
                           "{`prompt`: `abcdef`, `chosen`: `1`, `rejected`: `2`}");
    loaded = epoch_load("path: a.jsonl, overlong: truncate", 6, DPO);
    cr_assert_eq(curriculum_steps(&loaded->curriculum), 1);
    RecordBatch batch = records_at(&loaded->sampler, 1);
    cr_expect_str_eq(record_text(&batch, 0), "abc«1|»«234»");
}

Test(record_batches, a_prompt_must_leave_room_for_max_tokens_however_long_its_record_is)
{
    records_put("a.jsonl", "{`prompt`: `abc`, `note`: `far longer than a sequence`}\n{`prompt`: `abcd`}");
    TestDataset *loaded = epoch_load("path: a.jsonl", 7, GRPO);
    cr_expect_eq(curriculum_steps(&loaded->curriculum), 1);
    EXPECT_CONTAINS(drop_error(loaded), "1 of its 2 prompts, which have more than 3 tokens and so no room for "
                                        "max_tokens, 4; sequence_length 8 keeps");
    loaded = epoch_load("path: a.jsonl", 7, "objective: {name: grpo, max_tokens: 3, reward: {command: [score]}}");
    cr_expect_eq(curriculum_steps(&loaded->curriculum), 2);
}

Test(record_batches, filters_see_both_sides_and_identical_sides_are_dropped)
{
    records_put("a.jsonl", "{`prompt`: `Q`, `chosen`: `A`, `rejected`: `A`}\n"
                           "{`prompt`: `Q`, `chosen`: `A`, `rejected`: `spam`}\n"
                           "{`prompt`: `Q`, `chosen`: `A`, `rejected`: `B`, `id`: 1}\n"
                           "{`prompt`: `Q`, `chosen`: `A`, `rejected`: `B`, `id`: 2}\n"
                           "{`prompt`: `R`, `chosen`: `A`, `rejected`: `B`}\n"
                           "{`prompt`: `R`, `chosen`: `B`, `rejected`: `A`}\n");
    const char *settings = "path: a.jsonl, filters: {exclude: spam, deduplicate: true}";
    const int64_t *counts = epoch_load(settings, 16, DPO)->dataset.sources->train.token_cache->result_counts;
    cr_expect_eq(counts[RECORD_KEPT], 3);
    cr_expect_eq(counts[RECORD_IDENTICAL], 1);
    cr_expect_eq(counts[RECORD_EXCLUDED], 1);
    cr_expect_eq(counts[RECORD_DUPLICATE], 1);
    /* A prompt is a duplicate whatever else its record has. */
    TestDataset *prompts = epoch_load(settings, 16, GRPO);
    cr_assert_eq(curriculum_steps(&prompts->curriculum), 2);
    for (int step = 1; step <= 2; step++) {
        RecordBatch batch = records_at(&prompts->sampler, step);
        const char *text = record_text(&batch, 0);
        cr_expect_str_eq(text, text[0] == 'Q' ? "Q {`chosen`:`A`,`prompt`:`Q`,`rejected`:`A`}"
                                              : "R {`chosen`:`A`,`prompt`:`R`,`rejected`:`B`}");
    }
}

typedef struct {
    Digest source, batch;
} Digests;

static Digests digests_of(const char *objective, const char *record)
{
    records_put("a.jsonl", record);
    TestDataset *loaded = epoch_load("path: a.jsonl", 16, objective);
    RecordBatch batch = records_at(&loaded->sampler, 1);
    return (Digests){loaded->dataset.sources->train.digest, record_batch_digest(&batch)};
}

static void expect_digests(const char *objective, const char *record, const char *other, bool same)
{
    Digests a = digests_of(objective, record);
    Digests b = digests_of(objective, other);
    cr_expect_eq(strcmp(a.source.hex, b.source.hex) == 0, same, "%s", other);
    cr_expect_eq(strcmp(a.batch.hex, b.batch.hex) == 0, same, "%s", other);
}

Test(record_batches, the_digests_cover_all_that_a_step_or_a_reward_sees)
{
    const char *prompt = "{`prompt`: `Q`, `tests`: [1]}";
    expect_digests(GRPO, prompt, "{`tests`:[ 1 ], `prompt`:`Q`}", true);
    expect_digests(GRPO, prompt, "{`prompt`: `Q`, `tests`: [2]}", false);
    const char *pair = "{`prompt`: `Q`, `chosen`: `xA`, `rejected`: `xB`}";
    expect_digests(DPO, pair, "{`prompt`: `Q`, `chosen`: `xA`, `rejected`: `xB`, `id`: 1}", true);
    expect_digests(DPO, pair, "{`prompt`: `Qx`, `chosen`: `A`, `rejected`: `B`}", false);
    expect_digests(DPO, pair, "{`prompt`: `Q`, `chosen`: `xA`, `rejected`: `xC`}", false);
    expect_digests(DPO, pair, "{`prompt`: `Q`, `chosen`: `xB`, `rejected`: `xA`}", false);
}
