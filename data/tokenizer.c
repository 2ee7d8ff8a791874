#include "data/tokenizer.h"

#include "core/json.h"
#include "core/text.h"
#include "data/tokenizers/pipeline.h"
#include "data/tokenizers/unicode.h"

bool tokenizer_open(Pool *pool, const char *name, Tokenizer *tokenizer, Error *error)
{
    bool bytes = strcmp(name, TOKENIZER_BYTES) == 0;
    Sources sources = bytes ? sources_of_bytes(pool) : (Sources){0};
    if ((!bytes && !sources_read(pool, name, &sources, error)) || !pipeline_build(pool, &sources, tokenizer, error))
        return false;
    tokenizer->name = pool_format(pool, "%s", name);
    tokenizer->pipeline->raw = bytes;
    return true;
}

static Tokens bytes_encode(Pool *pool, Text text)
{
    Tokens tokens = {POOL_NEW(pool, int32_t, text.size), text.size};
    for (int64_t i = 0; i < text.size; i++)
        tokens.ids[i] = (unsigned char)text.bytes[i];
    return tokens;
}

Tokens tokenizer_encode(Pool *pool, const Tokenizer *tokenizer, Text text)
{
    if (tokenizer->pipeline->raw)
        return bytes_encode(pool, text);
    Pool scratch = {0};
    Flow flow = flow_begin(&tokenizer->pipeline->chain);
    Text output = flow_run(&flow, unicode_is_valid(text) ? text : text_repair(&scratch, text));
    /* The pool takes over the output, cut to its size. */
    Tokens tokens = {realloc(output.bytes, (size_t)output.size + 1), BUFFER_COUNT(&output, int32_t)};
    ASSERT(tokens.ids);
    pool_defer(pool, free, tokens.ids);
    flow.output = (Buffer){0};
    flow_end(&flow);
    pool_free(&scratch);
    return tokens;
}

Text tokenizer_decode(Pool *pool, const Tokenizer *tokenizer, Tokens tokens)
{
    int64_t size = 0;
    for (int64_t i = 0; i < tokens.count; i++)
        size += tokenizer_spell(tokenizer, tokens.ids[i]).size;
    Text text = {POOL_NEW(pool, char, size + 1), 0};
    Trim trim = tokenizer->pipeline->trim;
    for (int64_t i = 0; i < tokens.count; i++) {
        Text token = tokenizer_spell(tokenizer, tokens.ids[i]);
        for (int64_t at = 0; at < token.size; at++)
            if (token.bytes[at] != ' ' || trim == TRIM_NOTHING || (trim == TRIM_ONE_SPACE && at > 0))
                text.bytes[text.size++] = token.bytes[at];
        trim = token.size ? TRIM_NOTHING : trim;
    }
    return text;
}

Text tokenizer_spell(const Tokenizer *tokenizer, int32_t id)
{
    const Text *spellings = tokenizer->pipeline->spellings;
    return id >= 0 && id < tokenizer->vocabulary && spellings[id].size ? spellings[id] : text_of("");
}

int32_t tokenizer_find(const Tokenizer *tokenizer, const char *token)
{
    return pipeline_find(tokenizer->pipeline, text_of(token));
}

bool tokenizer_find_restart(const Tokenizer *tokenizer, Text text, int64_t least, Range *before)
{
    return sentencepiece_find_restart(&tokenizer->pipeline->chain, text, least, before);
}

Text tokenizer_name(const Tokenizer *tokenizer, int32_t id)
{
    return pipeline_name(tokenizer->pipeline, id);
}

Range tokenizer_find_special(const Tokenizer *tokenizer, Text text)
{
    const Added *added = &tokenizer->pipeline->added;
    Range found = {0};
    for (int64_t at = 0; !added->split_special && !found.count && at < text.size; at++) {
        for (int32_t i = 0; i < added->contents.count; i++) {
            Text token = added->contents.texts[i];
            if (added->tokens[i].special && token.size > found.count && token.bytes[0] == text.bytes[at] &&
                text_equal(token, text_slice(text, at, min_i64(text.size, at + token.size))))
                found = (Range){at, token.size};
        }
    }
    return found;
}

void tokenizer_set_chat_template(Pool *pool, Tokenizer *tokenizer, const char *source)
{
    TokenizerFile replacement = {FILE_TEMPLATE, text_copy(pool, text_of(source))};
    TokenizerFiles files = {0};
    for (int i = 0; i < tokenizer->files.count; i++)
        if (strcmp(tokenizer->files.items[i].name, replacement.name) != 0)
            POOL_APPEND(pool, files.items, files.count, tokenizer->files.items[i]);
    POOL_APPEND(pool, files.items, files.count, replacement);
    tokenizer->files = files;
    tokenizer->chat_template = replacement.text.bytes;
}

Digest tokenizer_chat_digest(const Tokenizer *tokenizer)
{
    Pool pool = {0};
    json_t *both = json_own(&pool, json_pack("[s?,O?]", tokenizer->chat_template, tokenizer->special_tokens));
    Text text = text_of(json_format(&pool, both, JSON_COMPACT | JSON_SORT_KEYS));
    Digest digest = sha256_of(text.bytes, text.size);
    pool_free(&pool);
    return digest;
}

bool tokenizer_is_bytes(const Tokenizer *tokenizer)
{
    return strcmp(tokenizer->name, TOKENIZER_BYTES) == 0;
}
