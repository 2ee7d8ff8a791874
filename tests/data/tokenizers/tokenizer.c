/* Encoding and decoding. The expected ids and texts come from the tokenizers and sentencepiece libraries, through
 * generate.py. */
#include <pthread.h>
#include <unistd.h>

#include "core/math/rng.h"
#include "core/text.h"
#include "data/tokenizers/components/unicode.h"
#include "tests/data/tokenizers/fixtures.h"

SUITE(tokenizer);

static const char *const lossless_styles[] = {"gpt2", "smollm2", "llama3", "llama2", "llama2-model"};

static json_t *expected_get(const char *key)
{
    return json_object_get(json_parsed(text_get(fixture_path("expected.json")).bytes), key);
}

static const char *style_of(const json_t *example)
{
    return json_string_value(json_object_get(example, "style"));
}

static void expect_example(const Tokenizer *tokenizer, const json_t *example, const json_t *texts, const char *label)
{
    cr_assert_gt(json_array_size(texts), 0);
    for (size_t i = 0; i < json_array_size(texts); i++) {
        Text text = json_string_text(json_array_get(texts, i));
        const char *ids = json_format(test_pool(), json_array_get(json_object_get(example, "ids"), i), JSON_COMPACT);
        const char *ours = ids_of(tokenizer, text);
        cr_expect_str_eq(ours, ids, "%s, text %zu:\n%s, not\n%s", label, i, ours, ids);
        const json_t *decoded = json_array_get(json_object_get(example, "decoded"), i);
        Text back = tokenizer_decode(test_pool(), tokenizer, tokenizer_encode_lossy(test_pool(), tokenizer, text));
        cr_expect(!decoded || text_equal(back, json_string_text(decoded)), "%s, text %zu: '%s'", label, i, back.bytes);
    }
}

Test(tokenizer, each_style_gives_the_ids_and_texts_of_its_library)
{
    size_t index = 0;
    json_t *example = NULL;
    json_t *styles = expected_get("styles");
    json_t *texts = expected_get("texts");
    cr_assert_eq(json_array_size(styles), 10);
    json_array_foreach (styles, index, example) {
        Tokenizer tokenizer = tokenizer_at(fixture_path(style_of(example)));
        expect_example(&tokenizer, example, texts, style_of(example));
    }
}

Test(tokenizer, each_component_gives_the_ids_of_the_library)
{
    size_t index = 0;
    json_t *example = NULL;
    json_t *variants = expected_get("variants");
    json_t *texts = expected_get("texts");
    cr_assert_gt(json_array_size(variants), 40);
    json_array_foreach (variants, index, example) {
        json_t *changes = json_object_get(example, "changes");
        Tokenizer tokenizer = tokenizer_at(fixture_change(style_of(example), changes));
        expect_example(&tokenizer, example, texts,
                       pool_format(test_pool(), "%.200s", json_format(test_pool(), changes, 0)));
    }
}

static Text text_repeat(Text text, int64_t count)
{
    Text repeated = {POOL_NEW(test_pool(), char, text.size *count + 1), text.size * count};
    for (int64_t i = 0; i < count; i++)
        memcpy(repeated.bytes + i * text.size, text.bytes, (size_t)text.size);
    return repeated;
}

/* Quadratic time would take hours. */
Test(tokenizer, long_runs_of_one_character_give_the_ids_of_the_library)
{
    alarm(120);
    size_t index = 0;
    json_t *example = NULL;
    json_t *styles = expected_get("styles");
    json_t *runs = expected_get("runs");
    int64_t length = json_integer_value(expected_get("run_length"));
    cr_assert(json_array_size(runs) > 0 && length >= 200000);
    json_array_foreach (styles, index, example) {
        Tokenizer tokenizer = tokenizer_at(fixture_path(style_of(example)));
        for (size_t i = 0; i < json_array_size(json_object_get(example, "runs")); i++) {
            Text text = text_repeat(json_string_text(json_array_get(runs, i)), length);
            Tokens tokens = tokenizer_encode_lossy(test_pool(), &tokenizer, text);
            Digest digest = sha256_of(tokens.ids, tokens.count * (int64_t)sizeof *tokens.ids);
            cr_expect_str_eq(digest.hex, json_string_value(json_array_get(json_object_get(example, "runs"), i)),
                             "%s, run %zu", style_of(example), i);
        }
    }
}

Test(tokenizer, a_long_run_of_marks_is_put_in_order)
{
    alarm(60);
    Tokenizer tokenizer = tokenizer_at(fixture_path("qwen"));
    Text mixed = text_repeat(text_of("\u0301\u0323"), 200000);
    Text back = tokenizer_decode(test_pool(), &tokenizer, tokenizer_encode_lossy(test_pool(), &tokenizer, mixed));
    cr_assert_eq(back.size, mixed.size);
    cr_expect(text_equal(text_slice(back, 0, back.size / 2), text_repeat(text_of("\u0323"), 200000)));
}

static Text text_random(Rng *rng, int64_t parts, bool has_invalid_bytes)
{
    static const char *const words[] = {" the", "License", " ", "  ", "\n", "'s", "2024", "--", "\t"};
    static const int32_t blocks[][2] = {{0, 0x7f}, {0x80, 0x7ff}, {0x3000, 0xd7ff}, {0x10000, 0x10ffff}};
    Buffer buffer = {0};
    for (int64_t i = 0; i < parts; i++) {
        const int32_t *block = blocks[rng_integer(rng, 0, COUNT_OF(blocks) - 1)];
        if (has_invalid_bytes && rng_one_in(rng, 4))
            BUFFER_PUSH(&buffer, char, (char)rng_integer(rng, 0x80, 0xff));
        else if (rng_one_in(rng, 2))
            unicode_append(&buffer, (int32_t)rng_integer(rng, block[0], block[1]));
        else
            buffer_append(&buffer, text_of(words[rng_integer(rng, 0, COUNT_OF(words) - 1)]));
    }
    Text text = text_copy(test_pool(), buffer_text(&buffer));
    free(buffer.bytes);
    return text;
}

Test(tokenizer, any_bytes_come_back_with_broken_characters_replaced)
{
    for (int style = 0; style < COUNT_OF(lossless_styles); style++) {
        Tokenizer tokenizer = tokenizer_at(fixture_path(lossless_styles[style]));
        for (int seed = 0; seed < 200; seed++) {
            Rng rng = rng_create("round trip", seed);
            int64_t parts = seed == 0 ? 20000 : seed % 50;
            bool has_invalid_bytes = seed % 2;
            Text text = text_random(&rng, parts, has_invalid_bytes);
            Text back =
                tokenizer_decode(test_pool(), &tokenizer, tokenizer_encode_lossy(test_pool(), &tokenizer, text));
            cr_assert(text_equal(back, text_repair_utf8(test_pool(), text)), "%s, seed %d", lossless_styles[style],
                      seed);
        }
    }
}

Test(tokenizer, decoding_token_by_token_continues_a_text)
{
    for (int style = 0; style < COUNT_OF(lossless_styles); style++) {
        Tokenizer tokenizer = tokenizer_at(fixture_path(lossless_styles[style]));
        for (int seed = 0; seed < 50; seed++) {
            Rng rng = rng_create("token bytes", seed);
            Text text = text_random(&rng, 1 + seed, false);
            Tokens tokens = tokenizer_encode_lossy(test_pool(), &tokenizer, text);
            int64_t prompt = rng_integer(&rng, 1, tokens.count);
            Buffer streamed = {0};
            buffer_append(&streamed, tokenizer_decode(test_pool(), &tokenizer, (Tokens){tokens.ids, prompt}));
            for (int64_t i = prompt; i < tokens.count; i++)
                buffer_append(&streamed, tokenizer_token_bytes(&tokenizer, tokens.ids[i]));
            cr_expect(text_equal(buffer_text(&streamed), text), "%s, seed %d", lossless_styles[style], seed);
            free(streamed.bytes);
        }
    }
}

Test(tokenizer, tokens_are_found_by_text_and_special_ones_decode_to_nothing)
{
    Tokenizer tokenizer = tokenizer_at(fixture_path("llama2"));
    cr_expect_eq(tokenizer_token_to_id(&tokenizer, "</s>"), 2);
    cr_expect_eq(tokenizer_token_to_id(&tokenizer, "no such token"), -1);
    cr_expect_str_eq(tokenizer_token_bytes(&tokenizer, tokenizer_token_to_id(&tokenizer, "▁the")).bytes, " the");
    cr_expect_str_eq(tokenizer_token_bytes(&tokenizer, tokenizer_token_to_id(&tokenizer, "<0xE4>")).bytes, "\xe4");
    const int32_t silent[] = {0, 2, -1, (int32_t)tokenizer.vocab_size};
    for (int i = 0; i < COUNT_OF(silent); i++)
        cr_expect_eq(tokenizer_token_bytes(&tokenizer, silent[i]).size, 0);
}

Test(tokenizer, the_byte_tokenizer_takes_every_byte_as_it_is)
{
    Tokenizer tokenizer = tokenizer_at("bytes");
    cr_expect(tokenizer.vocab_size == 257 && tokenizer.eos_token_id == 256 && tokenizer.prefix_token_id == -1);
    cr_expect_str_eq(ids_of(&tokenizer, (Text){" \xff\0a", 4}), "[32,255,0,97]");
    cr_expect_eq(tokenizer_encode_lossy(test_pool(), &tokenizer, text_of("<|endoftext|>")).count, 13);
    for (int32_t id = 0; id < 256; id++)
        cr_expect(text_equal(tokenizer_decode(test_pool(), &tokenizer, (Tokens){(int32_t[]){256, id}, 2}),
                             (Text){&(char){(char)id}, 1}));
}

typedef struct {
    const Tokenizer *tokenizer;
    Text text;
    Digest digest;
} EncodeTask;

static void *encode_task_run(void *context)
{
    EncodeTask *task = context;
    Pool pool = {0};
    Tokens tokens = tokenizer_encode_lossy(&pool, task->tokenizer, task->text);
    task->digest = sha256_of(tokens.ids, tokens.count * (int64_t)sizeof *tokens.ids);
    pool_free(&pool);
    return NULL;
}

Test(tokenizer, threads_share_a_tokenizer)
{
    enum { THREADS = 4 };
    static const char *const styles[] = {"minimax", "t5", "t5-model"};
    for (int style = 0; style < COUNT_OF(styles); style++) {
        Tokenizer tokenizer = tokenizer_at(fixture_path(styles[style]));
        EncodeTask alone[THREADS];
        EncodeTask together[THREADS];
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++) {
            Rng rng = rng_create("threads", i);
            alone[i] = (EncodeTask){&tokenizer, text_random(&rng, 50000, false)};
            together[i] = alone[i];
            encode_task_run(&alone[i]);
        }
        for (int i = 0; i < THREADS; i++)
            cr_assert_eq(pthread_create(&threads[i], NULL, encode_task_run, &together[i]), 0);
        for (int i = 0; i < THREADS; i++) {
            cr_assert_eq(pthread_join(threads[i], NULL), 0);
            cr_expect_str_eq(together[i].digest.hex, alone[i].digest.hex, "%s", styles[style]);
        }
    }
}
