/* Reads pairs and prompts, and spells them out. */
#include "tests/data/support/record_batches.h"

static const char *characters_replace(const char *text, char from, char to)
{
    char *copy = pool_format(test_pool(), "%s", text);
    for (char *at = strchr(copy, from); at; at = strchr(at, from))
        *at = to;
    return copy;
}

void records_put(const char *path, const char *records)
{
    text_put(path, characters_replace(records, '`', '"'));
}

RecordBatch records_at(const BatchSampler *sampler, int64_t step)
{
    RecordBatch batch;
    ASSERT_OK(batch_sampler_read_records(test_pool(), sampler, step, &batch, test_error()));
    return batch;
}

static const char *tokens_text(Tokens tokens, int64_t first, int64_t end)
{
    char *text = POOL_NEW(test_pool(), char, end - first + 1);
    for (int64_t i = first; i < end; i++)
        text[i - first] = (char)(tokens.ids[i] == BYTE_EOS ? '|' : tokens.ids[i]);
    return text;
}

const char *record_text(const RecordBatch *batch, int64_t index)
{
    if (batch->prompts) {
        PromptRecord prompt = batch->prompts[index];
        return pool_format(test_pool(), "%s %s", tokens_text(prompt.tokens, 0, prompt.tokens.count),
                           characters_replace(prompt.record.bytes, '"', '`'));
    }
    PromptCompletion chosen = batch->pairs[index].chosen;
    PromptCompletion rejected = batch->pairs[index].rejected;
    const char *prompt = tokens_text(chosen.tokens, 0, chosen.prompt_length);
    cr_expect_str_eq(tokens_text(rejected.tokens, 0, rejected.prompt_length), prompt);
    return pool_format(test_pool(), "%s«%s»«%s»", prompt,
                       tokens_text(chosen.tokens, chosen.prompt_length, chosen.tokens.count),
                       tokens_text(rejected.tokens, rejected.prompt_length, rejected.tokens.count));
}
