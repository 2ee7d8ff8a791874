/* Document boundaries in packed sequences: positions restart and targets stop at each, even if a document holds EOS
 * tokens of its own. */
#include "core/buffer.h"
#include "core/math/rng.h"
#include "kernels/ops.h"
#include "tests/data/support/datasets.h"

SUITE(document_boundaries);

#define EOS "</s>"

static TestDataset *documents_load(const char *packing, const char *source, int64_t length)
{
    return test_dataset_load((DatasetRequest){
        .data = pool_format(test_pool(), "{packing: %s, sources: {s: {%s}}}", packing, source),
        .stages =
            pool_format(test_pool(), "[{steps: 1, sequence_length: %d, batch_size: 1, learning_rate: 1}]", (int)length),
        .tokenizer = TOKENIZERS "gpt2",
    });
}

/* Each document is a "<" and then some EOS tokens, each followed by a "~". So the test can tell boundaries from the
 * tokens, which the code must not do. */
static void documents_put(const char *name, Rng *rng, int64_t count, int64_t max_eos)
{
    Buffer text = {0};
    for (int64_t i = 0; i < count; i++) {
        buffer_append(&text, text_of("{\"text\": \"<"));
        for (int64_t eos_count = rng_integer(rng, 0, max_eos); eos_count > 0; eos_count--)
            buffer_append(&text, text_of(EOS "~"));
        buffer_append(&text, text_of("\"}\n"));
    }
    bytes_put(name, text.bytes, text.size);
    free(text.bytes);
}

static void expect_row(const Batch *batch, int32_t first_token)
{
    for (int64_t at = 0; at + 1 < batch->lengths[0]; at++) {
        bool is_last = batch->input_ids[at + 1] == first_token;
        cr_assert_eq(batch->positions[at + 1], is_last ? 0 : batch->positions[at] + 1);
        cr_assert_eq(batch->targets[at], is_last ? IGNORE_INDEX : batch->input_ids[at + 1]);
    }
    cr_assert_neq(batch->targets[batch->lengths[0] - 1], first_token);
}

Test(document_boundaries, a_record_is_one_document_in_every_window_of_training_and_validation)
{
    for (int seed = 0; seed < 6; seed++) {
        Rng rng = rng_create("bounds", seed);
        bool has_short_documents = seed % 2;
        int64_t length = rng_integer(&rng, 2, seed % 3 ? 200 : 2500);
        const char *name = pool_format(test_pool(), "%d.jsonl", seed);
        int64_t count = has_short_documents ? 1500 : 12;
        int64_t max_eos = has_short_documents ? 4 : 1500;
        documents_put(name, &rng, count, max_eos);
        TestDataset *loaded =
            documents_load("documents", pool_format(test_pool(), "path: %s, validation: 0.3", name), length);
        int32_t first_token = tokenizer_token_to_id(&loaded->tokenizer, "<");
        loaded->curriculum.stages->steps = loaded->dataset.sources->train.token_count / length;
        Batch batch;
        for (int64_t step = 1; step <= loaded->curriculum.stages->steps; step++) {
            batch = batch_at(&loaded->sampler, step);
            expect_row(&batch, first_token);
        }
        batch = batch_at(&loaded->sampler, 1);
        for (int64_t window = 0; window < dataset_validation_rows(&loaded->dataset, batch.shape); window++) {
            ASSERT_OK(dataset_fill_validation_row(&loaded->dataset, window, &batch, 0, test_error()));
            expect_row(&batch, first_token);
        }
    }
}

static const char *digest_of(const char *packing, const char *name)
{
    return documents_load(packing, pool_format(test_pool(), "path: %s", name), 2)->dataset.sources->train.digest.hex;
}

Test(document_boundaries, boundaries_enter_the_digest_only_where_the_tokens_do_not_imply_them)
{
    text_put("one.jsonl", "{\"text\": \"<" EOS "~\"}");
    text_put("two.jsonl", "{\"text\": \"<\"}\n{\"text\": \"~\"}");
    const char *tokens = digest_of("concat", "two.jsonl");
    cr_expect_str_eq(digest_of("concat", "one.jsonl"), tokens);
    cr_expect_str_eq(digest_of("documents", "two.jsonl"), tokens);
    cr_expect_str_neq(digest_of("documents", "one.jsonl"), tokens);
}

Test(document_boundaries, without_packing_each_record_has_a_row_and_is_held_out_whole)
{
    text_put("a.jsonl", "{\"text\": \"a\"}\n{\"text\": \"bb\"}\n{\"text\": \"c\"}\n{\"text\": \"dddd\"}\n");
    text_put("b.jsonl", "{\"prompt\": \"p\", \"completion\": \"c\"}\n{\"prompt\": \"p\", \"completion\": \"c\"}\n");
    const char *stages = "[{epochs: 1, sequence_length: 7, batch_size: 1, learning_rate: 1}]";
    TestDataset *loaded =
        test_dataset_load((DatasetRequest){"{packing: none, sources: {s: {path: a.jsonl, validation: 0.3}}}", stages});
    cr_expect_str_eq(corpus_text(&loaded->dataset.sources->validation), "dddd|");
    cr_assert_eq(curriculum_steps(&loaded->curriculum), 3);
    bool seen[3] = {false}; /* the records that start with a, b and c */
    for (int64_t step = 1; step <= 3; step++) {
        Batch batch = batch_at(&loaded->sampler, step);
        int letters = batch.input_ids[0] == 'b' ? 2 : 1;
        cr_assert(batch.input_ids[0] >= 'a' && batch.input_ids[0] <= 'c');
        seen[batch.input_ids[0] - 'a'] = true;
        cr_expect(batch.lengths[0] == letters + 1 && batch_count_trained_tokens(&batch) == letters);
        cr_expect(batch.targets[letters - 1] == loaded->tokenizer.eos_token_id && batch.positions[letters + 1] == 0 &&
                  batch.shape.has_documents);
    }
    cr_expect(seen[0] && seen[1] && seen[2]);
    TestDataset *packed = test_dataset_load((DatasetRequest){one_source("path: b.jsonl"), stages});
    TestDataset *unpacked =
        test_dataset_load((DatasetRequest){"{packing: none, sources: {s: {path: b.jsonl}}}", stages});
    cr_expect_eq(curriculum_steps(&packed->curriculum), 1);
    cr_expect_eq(curriculum_steps(&unpacked->curriculum), 2);
}
