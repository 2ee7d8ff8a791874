#include "data/tokenizer.h"

#include "core/json.h"
#include "core/text.h"
#include "data/tokenizers/pipeline.h"
#include "data/tokenizers/rewrite.h"

bool tokenizer_open(Pool *pool, const char *name, Tokenizer *tokenizer, Error *error)
{
    return tokenizer_open_for(pool, name, (TokenizerUse){0}, tokenizer, error);
}

bool tokenizer_open_for(Pool *pool, const char *name, TokenizerUse use, Tokenizer *tokenizer, Error *error)
{
    bool bytes = strcmp(name, TOKENIZER_BYTES) == 0;
    Sources sources = bytes ? sources_of_bytes(pool) : (Sources){0};
    if (!bytes && !sources_read(pool, name, &sources, error))
        return false;
    sources.model_type = use.model_type;
    sources.type_beside = use.is_settled ? NULL : sources.type_beside;
    if (!pipeline_build(pool, &sources, tokenizer, error))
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

static bool flow_check(const Flow *flow, const Tokenizer *tokenizer, Error *error)
{
    if (flow->matcher.gave_up)
        return FAIL_INPUT(error,
                          "a pattern of the tokenizer %s backtracks too much on this text; shorten its longest run of "
                          "like characters, or use another tokenizer",
                          tokenizer->name);
    if (!flow->has_lost)
        return true;
    int byte = chain_maps_bytes(flow->chain) ? alphabet_byte(flow->lost) : -1;
    return FAIL_INPUT(
        error,
        byte < 0
            ? "the tokenizer %s has no token for the character U+%04X, and no unknown token; remove it from the text"
            : "the tokenizer %s has no token for the byte 0x%02X, and no unknown token; remove its character from the "
              "text",
        tokenizer->name, byte < 0 ? flow->lost : byte);
}

bool tokenizer_encode_checked(Pool *pool, const Tokenizer *tokenizer, Text text, Tokens *tokens, Error *error)
{
    if (tokenizer->pipeline->raw) {
        *tokens = bytes_encode(pool, text);
        return true;
    }
    Pool scratch = {0};
    Flow flow = flow_begin(&tokenizer->pipeline->chain);
    Text output = flow_run(&flow, text_is_utf8(text) ? text : text_repair(&scratch, text));
    /* The pool takes over the output, cut to its size. */
    *tokens = (Tokens){realloc(output.bytes, (size_t)output.size + 1), BUFFER_COUNT(&output, int32_t)};
    ASSERT(tokens->ids);
    pool_defer(pool, free, tokens->ids);
    flow.output = (Buffer){0};
    bool ok = flow_check(&flow, tokenizer, error);
    flow_end(&flow);
    pool_free(&scratch);
    return ok;
}

Tokens tokenizer_encode(Pool *pool, const Tokenizer *tokenizer, Text text)
{
    Tokens tokens;
    Error passed_over;
    (void)!tokenizer_encode_checked(pool, tokenizer, text, &tokens, &passed_over);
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

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id)
{
    return tokenizer_name(tokenizer, id).size && !tokenizer_spell(tokenizer, id).size;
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
    Sources sources = sources_copy(pool, &(Sources){tokenizer->files, .folder = ""});
    templates_replace(pool, &sources, source);
    tokenizer->files = sources.files;
    tokenizer->chat_template = sources_find(&sources, FILE_TEMPLATE)->text.bytes;
    tokenizer->tool_template = NULL;
}

TokenizerFiles tokenizer_files_with_suffix(Pool *pool, const Tokenizer *tokenizer)
{
    if (tokenizer->end_token < 0 || tokenizer->suffix_token == tokenizer->end_token)
        return tokenizer->files;
    Sources sources = sources_copy(pool, &(Sources){tokenizer->files, .folder = ""});
    TokenizerFile *file = sources_find(&sources, FILE_TOKENIZER);
    if (!file) {
        sources_set_setting(pool, &sources, "add_eos_token", json_true());
        return sources.files;
    }
    json_t *definition = json_own(pool, reader_parse(&(Reader){pool, &(Error){0}}, file->text, 0));
    Frame frame = {tokenizer->begin_token, tokenizer->end_token};
    json_object_set_new(
        definition, "post_processor",
        post_processor_write(frame, tokenizer_name(tokenizer, frame.before), tokenizer_name(tokenizer, frame.after)));
    file->text = text_of(pool_format(pool, "%s\n", json_format(pool, definition, JSON_INDENT(2))));
    return sources.files;
}

Digest tokenizer_meaning(const Tokenizer *tokenizer)
{
    return pipeline_meaning(tokenizer);
}

Digest tokenizer_chat_digest(const Tokenizer *tokenizer)
{
    Pool pool = {0};
    json_t *all = json_own(
        &pool, json_pack("[s?,O?,s*]", tokenizer->chat_template, tokenizer->special_tokens, tokenizer->tool_template));
    Text text = text_of(json_format(&pool, all, JSON_COMPACT | JSON_SORT_KEYS));
    Digest digest = sha256_of(text.bytes, text.size);
    pool_free(&pool);
    return digest;
}

bool tokenizer_is_bytes(const Tokenizer *tokenizer)
{
    return strcmp(tokenizer->name, TOKENIZER_BYTES) == 0;
}
