/* Fuzzes tokenizer loading and encoding. The input is a tokenizer.json, perhaps with a NUL and a text after it; or else
 * a vocab.json, a NUL and a merges.txt. */
#include "data/tokenizers/pipeline.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void text_try(Pool *pool, const Tokenizer *tokenizer, Text text)
{
    Tokens tokens = tokenizer_encode_lossy(pool, tokenizer, text);
    for (int64_t i = 0; i < tokens.count; i++)
        ASSERT(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer->vocab_size);
    tokenizer_decode(pool, tokenizer, tokens);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { TEXT_BYTES = 512 };
    static const char *const classes[] = {NULL, "GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizer", "T5Tokenizer"};
    Pool pool = {0};
    Text input = text_copy(&pool, (Text){(char *)data, (int64_t)size});
    Text first = text_of(input.bytes);
    bool is_pair = first.size < input.size && !strstr(first.bytes, "\"model\"");
    Tokenizer tokenizer;
    Error error;
    TokenizerSources sources = {
        .path = TOKENIZER_JSON_FILE, .folder = "", .config_class = classes[size % COUNT_OF(classes)]};
    sources_put(&pool, &sources, is_pair ? VOCAB_JSON_FILE : TOKENIZER_JSON_FILE, first);
    if (is_pair)
        sources_put(&pool, &sources, MERGES_TXT_FILE, text_repair_utf8(&pool, text_from(input, first.size + 1)));
    if ((!is_pair || vocab_merges_convert(&pool, &sources, &error)) &&
        tokenizer_pipeline_build(&pool, &sources, &tokenizer, &error)) {
        text_try(&pool, &tokenizer, text_of("<s> The  cafe\u0301's 1234\r\n\t世界 \ufb01\xff<think> the</s> "));
        text_try(&pool, &tokenizer, text_slice(input, max_i64(0, input.size - TEXT_BYTES), input.size));
    }
    pool_free(&pool);
    return 0;
}
