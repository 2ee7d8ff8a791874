/* Prompts and completions for a model whose encoder reads the prompt. */
#include "core/buffer.h"
#include "core/math/rng.h"
#include "data/packing/packed_rows.h"
#include "kernels/ops.h"
#include "tests/data/support/datasets.h"

SUITE(seq2seq);

enum { START = 300, END = BYTE_EOS };

static DatasetRequest request_of(const char *source, int64_t length, int64_t encoder_length)
{
    return (DatasetRequest){
        .data = one_source("%s", source),
        .stages = pool_format(
            test_pool(), "[{steps: 9999, sequence_length: %d, encoder_length: %d, batch_size: 1, learning_rate: 1}]",
            (int)length, (int)encoder_length),
        .encoder = {.mode = ENCODER_CROSS_ATTENTION, .decoder_start_token = START}};
}

#define EXPECT_ROW(values, ...) cr_expect_arr_eq(values, ((int32_t[]){__VA_ARGS__}), sizeof((int32_t[]){__VA_ARGS__}))

Test(seq2seq, both_texts_end_and_the_decoder_begins_with_the_start_token)
{
    text_put("a.jsonl", "{\"prompt\": \"\", \"completion\": \"d\"}\n{\"prompt\": \"ab\", \"completion\": \"ce\"}\n");
    Batch batch = batch_at(&test_dataset_load(request_of("path: a.jsonl", 6, 6))->sampler, 1);
    EXPECT_ROW(batch.encoder_inputs.content, 'a', 'b', END, END, 0, 0);
    EXPECT_ROW(batch.encoder_inputs.positions, 0, 1, 2, 0, 0, 1);
    EXPECT_ROW(batch.input_ids, START, 'c', 'e', START, 'd', END);
    EXPECT_ROW(batch.targets, 'c', 'e', END, 'd', END, IGNORE_INDEX);
    EXPECT_ROW(batch.positions, 0, 1, 2, 0, 1, 0);
}

Test(seq2seq, a_tokenizers_bos_begins_both_texts)
{
    text_put("a.jsonl", "{\"prompt\": \"a\", \"completion\": \"\"}\n");
    DatasetRequest request = request_of("path: a.jsonl", 4, 8);
    request.tokenizer = TOKENIZERS "llama2";
    TestDataset *loaded = test_dataset_load(request);
    Batch batch = batch_at(&loaded->sampler, 1);
    EXPECT_ROW(batch.encoder_inputs.content, loaded->tokenizer.prefix_token_id);
    EXPECT_ROW(batch.targets, loaded->tokenizer.prefix_token_id, loaded->tokenizer.eos_token_id, IGNORE_INDEX);
}

Test(seq2seq, a_decoder_alone_has_its_own_cache_of_the_same_file)
{
    text_put("a.jsonl", "{\"prompt\": \"ab\", \"completion\": \"c\"}\n");
    DatasetRequest request = request_of("path: a.jsonl", 6, 6);
    cr_expect_str_eq(corpus_text(&test_dataset_load((DatasetRequest){request.data})->dataset.sources->train), "abc|");
    cr_expect_str_eq(corpus_text(&test_dataset_load(request)->dataset.sources->train), "ab|c|");
}

Test(seq2seq, other_records_are_refused_with_a_remedy)
{
    static const struct {
        const char *name, *content, *source, *error;
    } cases[] = {
        {.name = "a.txt", .content = "text", .source = "path: a.txt", .error = "convert this text to such pairs"},
        {.name = "b.jsonl",
         .content = "\n{\"text\": \"a\"}",
         .source = "path: b.jsonl",
         .error = "b.jsonl:2: this model's encoder reads a prompt"},
        {.name = "c.jsonl",
         .content = "{\"messages\": []}",
         .source = "path: c.jsonl",
         .error = "those two keys in place of messages"},
        {.name = "d.jsonl",
         .content = "{\"prompt\": [], \"completion\": []}",
         .source = "path: d.jsonl",
         .error = "are strings"},
        {.name = "e.jsonl",
         .content = "{\"prompt\": \"a\", \"completion\": null}",
         .source = "path: e.jsonl",
         .error = "give this record those two keys"},
        {.name = "f.jsonl",
         .content = "{\"prompt\": \"a\"}",
         .source = "path: f.jsonl, field: prompt",
         .error = "field makes documents"},
        {.name = "g.jsonl",
         .content = "{\"prompt\": \"abcdef\", \"completion\": \"a\"}",
         .source = "path: g.jsonl",
         .error = "encoder_length 7 keeps 99%"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put(cases[i].name, cases[i].content);
        expect_refused(test_dataset_try_load(request_of(cases[i].source, 6, 6)), cases[i].error);
    }
}

Test(seq2seq, truncation_cuts_both_texts_and_keeps_the_prompts_end_token)
{
    text_put("a.jsonl", "{\"prompt\": \"abcdef\", \"completion\": \"uvwxyz\"}\n");
    Batch batch = batch_at(&test_dataset_load(request_of("path: a.jsonl, overlong: truncate", 3, 4))->sampler, 1);
    EXPECT_ROW(batch.encoder_inputs.content, 'a', 'b', 'c', END);
    EXPECT_ROW(batch.input_ids, START, 'u', 'v');
    EXPECT_ROW(batch.targets, 'u', 'v', 'w');
}

/* A pair is known by its size: its prompt has so many "p", and its completion so many "c". */
enum { MAX_SIZE = 24 };

/* Takes a row's pairs off `left`, and gives their number. */
static int64_t row_tally(const Batch *batch, int left[MAX_SIZE][MAX_SIZE])
{
    const int32_t *prompts = batch->encoder_inputs.content;
    int64_t count = 0;
    for (int64_t at = 0, read = 0; at < batch->shape.sequence_length && batch->targets[at] != IGNORE_INDEX; count++) {
        int prompt = 0, completion = 0;
        cr_assert(batch->input_ids[at] == START && batch->positions[at] == 0 &&
                  batch->encoder_inputs.positions[read] == 0);
        while (prompts[read++] == 'p')
            prompt++;
        while (batch->targets[at++] == 'c')
            completion++;
        cr_assert(prompts[read - 1] == END && batch->targets[at - 1] == END);
        cr_assert_geq(--left[prompt][completion], 0);
    }
    return count;
}

/* The last seed has more pairs than are packed at a time. */
Test(seq2seq, an_epoch_has_each_pair_that_fits_once_and_whole)
{
    for (int seed = 0; seed < 8; seed++) {
        Rng rng = rng_create("pairs", seed);
        int64_t length = rng_integer(&rng, 8, 40), encoder_length = rng_integer(&rng, 8, 40);
        int64_t count = seed < 7 ? rng_integer(&rng, 50, 200) : 5000;
        int left[MAX_SIZE][MAX_SIZE] = {{0}};
        int64_t fitting = 0, used = 0, encoder_used = 0;
        Buffer text = {0};
        for (int64_t i = 0; i < count; i++) {
            int prompt = (int)rng_integer(&rng, 1, MAX_SIZE - 1), completion = (int)rng_integer(&rng, 0, 12);
            buffer_append(&text, text_of(pool_format(test_pool(), "{\"prompt\": \"%.*s\", \"completion\": \"%.*s\"}\n",
                                                     prompt, "pppppppppppppppppppppppp", completion, "cccccccccccc")));
            bool fits = prompt < encoder_length && completion < length;
            left[prompt][completion] += fits;
            fitting += fits;
            used += fits ? completion + 1 : 0;
            encoder_used += fits ? prompt + 1 : 0;
        }
        const char *name = pool_format(test_pool(), "%d.jsonl", seed);
        bytes_put(name, text.bytes, text.size);
        free(text.bytes);
        TestDataset *loaded =
            test_dataset_load(request_of(pool_format(test_pool(), "path: %s", name), length, encoder_length));
        const PackedRows *packed = loaded->dataset.sources->train.packings;
        cr_expect(packed->dropped == count - fitting && packed->tokens == used + encoder_used);
        cr_expect_lt(packed->rows, 3 * max_i64(ceil_div(used, length), ceil_div(encoder_used, encoder_length)) / 2 + 1);
        for (int64_t step = 1; step <= packed->rows; step++) {
            Batch batch = batch_at(&loaded->sampler, step);
            fitting -= row_tally(&batch, left);
        }
        cr_expect_eq(fitting, 0, "seed %d", seed);
    }
}
