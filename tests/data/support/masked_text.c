/* Loads one record, and prints the first row of its batch with the loss mask. */
#include "tests/data/support/masked_text.h"

#include "core/config/json.h"
#include "kernels/ops.h"

static const char *const specials[] = {
    "<s>",          "</s>",     "<|im_start|>",        "<|im_end|>",        "<|eot_id|>",
    "<|eom_id|>",   "[INST]",   "<|start_header_id|>", "<|end_header_id|>", "[/INST]",
    "[TOOL_CALLS]", "<|user|>", "<|assistant|>",       "<|tool|>",          "<|system|>",
    "<|/call|>"};

const char *tokenizer_make(const char *style)
{
    json_t *config = json_own(test_pool(), json_pack("{s:s,s:[]}", "eos_token", "</s>", "additional_special_tokens"));
    for (int i = 0; i < COUNT_OF(specials); i++)
        json_array_append_new(json_object_get(config, "additional_special_tokens"), json_string(specials[i]));
    text_put("words/tokenizer.json", text_get(pool_format(test_pool(), TOKENIZERS "%s/tokenizer.json", style)).bytes);
    text_put("words/tokenizer_config.json", json_format(test_pool(), config, 0));
    return "words";
}

static const char *token_text(const Tokenizer *tokenizer, int32_t id)
{
    for (int i = 0; i < COUNT_OF(specials); i++)
        if (tokenizer_token_to_id(tokenizer, specials[i]) == id)
            return specials[i];
    return id == tokenizer->eos_token_id ? "|" : tokenizer_token_bytes(tokenizer, id).bytes;
}

const char *source_masked_text(const char *tokenizer, const char *template, const char *keys, const char *record)
{
    char *line = pool_format(test_pool(), "%s", record);
    for (char *quote = strchr(line, '`'); quote; quote = strchr(quote, '`'))
        *quote = '"';
    text_put("chat.jsonl", line);
    TestDataset *loaded = test_dataset_try_load((DatasetRequest){
        pool_format(test_pool(), "{chat_template: %s, sources: {s: {path: chat.jsonl, %s}}}", template, keys),
        "[{steps: 1, sequence_length: 600, batch_size: 1, learning_rate: 1}]", tokenizer});
    if (!loaded)
        return test_error()->message;
    Batch batch = batch_at(&loaded->sampler, 1);
    const char *text = token_text(&loaded->tokenizer, batch.input_ids[0]);
    for (int i = 1; batch.positions[i]; i++) {
        bool is_trained = batch.targets[i - 1] == batch.input_ids[i];
        bool opens = is_trained && (i == 1 || batch.targets[i - 2] == IGNORE_INDEX);
        bool closes = is_trained && batch.targets[i] == IGNORE_INDEX;
        text = pool_format(test_pool(), "%s%s%s%s", text, opens ? "«" : "",
                           token_text(&loaded->tokenizer, batch.input_ids[i]), closes ? "»" : "");
    }
    return text;
}

const char *masked_text(const char *tokenizer, const char *template, const char *record)
{
    return source_masked_text(tokenizer, template, "", record);
}

const char *chat_masked_text(const char *tokenizer, const char *template, const char *turns)
{
    return masked_text(tokenizer, template, pool_format(test_pool(), "{\"messages\": [%s]}", turns));
}
