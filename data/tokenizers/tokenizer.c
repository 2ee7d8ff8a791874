/* Encoding, decoding and token look-ups, on the pipeline that pipeline.c builds. */
#include "data/tokenizers/tokenizer.h"

#include "core/config/json.h"
#include "core/text.h"
#include "data/tokenizers/components/common_steps.h"
#include "data/tokenizers/models/sentencepiece.h"
#include "data/tokenizers/pipeline.h"

bool tokenizer_open(Pool *pool, const char *name, Tokenizer *tokenizer, Error *error)
{
    return tokenizer_open_with(pool, name, (TokenizerOptions){0}, tokenizer, error);
}

bool tokenizer_open_with(Pool *pool, const char *name, TokenizerOptions options, Tokenizer *tokenizer, Error *error)
{
    bool bytes = strcmp(name, TOKENIZER_BYTES) == 0;
    TokenizerSources sources = bytes ? sources_of_bytes(pool) : (TokenizerSources){0};
    if (!bytes && !sources_read(pool, name, &sources, error))
        return false;
    sources.model_type = options.model_type;
    sources.config_model_type = options.ignore_model_config ? NULL : sources.config_model_type;
    if (!tokenizer_pipeline_build(pool, &sources, tokenizer, error))
        return false;
    tokenizer->name = pool_format(pool, "%s", name);
    tokenizer->pipeline->is_bytes = bytes;
    return true;
}

static Tokens encode_as_bytes(Pool *pool, Text text)
{
    Tokens tokens = {POOL_NEW(pool, int32_t, text.size), text.size};
    for (int64_t i = 0; i < text.size; i++)
        tokens.ids[i] = (unsigned char)text.bytes[i];
    return tokens;
}

static bool encoding_check(const StepRunner *runner, const Tokenizer *tokenizer, Error *error)
{
    if (runner->matcher.hit_limit)
        return FAIL_INPUT(error,
                          "a pattern of the tokenizer %s backtracks too much on this text; shorten its longest run of "
                          "like characters, or use another tokenizer",
                          tokenizer->name);
    if (!runner->has_unencodable)
        return true;
    int byte = step_list_is_byte_level(runner->steps) ? byte_level_byte(runner->unencodable) : -1;
    if (byte >= 0)
        return FAIL_INPUT(error,
                          "the tokenizer %s has no token for the byte 0x%02X, and no unknown token; remove its "
                          "character from the text",
                          tokenizer->name, byte);
    return FAIL_INPUT(
        error, "the tokenizer %s has no token for the character U+%04X, and no unknown token; remove it from the text",
        tokenizer->name, runner->unencodable);
}

bool tokenizer_encode(Pool *pool, const Tokenizer *tokenizer, Text text, Tokens *tokens, Error *error)
{
    if (tokenizer->pipeline->is_bytes) {
        *tokens = encode_as_bytes(pool, text);
        return true;
    }
    Pool scratch = {0};
    StepRunner runner = runner_create(&tokenizer->pipeline->steps);
    runner_run(&runner, text_is_utf8(text) ? text : text_repair_utf8(&scratch, text));
    tokens->count = BUFFER_COUNT(&runner.output, int32_t);
    tokens->ids = (int32_t *)buffer_finish(pool, &runner.output).bytes;
    bool ok = encoding_check(&runner, tokenizer, error);
    runner_free(&runner);
    pool_free(&scratch);
    return ok;
}

Tokens tokenizer_encode_lossy(Pool *pool, const Tokenizer *tokenizer, Text text)
{
    Tokens tokens;
    Error ignored;
    (void)!tokenizer_encode(pool, tokenizer, text, &tokens, &ignored);
    return tokens;
}

Text tokenizer_decode(Pool *pool, const Tokenizer *tokenizer, Tokens tokens)
{
    int64_t size = 0;
    for (int64_t i = 0; i < tokens.count; i++)
        size += tokenizer_token_bytes(tokenizer, tokens.ids[i]).size;
    Text text = {POOL_NEW(pool, char, size + 1), 0};
    LeadingSpaceTrim trim = tokenizer->pipeline->trim;
    for (int64_t i = 0; i < tokens.count; i++) {
        Text token = tokenizer_token_bytes(tokenizer, tokens.ids[i]);
        for (int64_t at = 0; at < token.size; at++) {
            bool trims_here = trim == TRIM_FIRST_TOKEN || (trim == TRIM_ONE_SPACE && at == 0);
            if (!trims_here || token.bytes[at] != ' ')
                text.bytes[text.size++] = token.bytes[at];
        }
        if (token.size)
            trim = TRIM_NOTHING;
    }
    return text;
}

Text tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id)
{
    const Text *token_bytes = tokenizer->pipeline->token_bytes;
    return id >= 0 && id < tokenizer->vocab_size && token_bytes[id].size ? token_bytes[id] : text_of("");
}

int32_t tokenizer_token_to_id(const Tokenizer *tokenizer, const char *token)
{
    return tokenizer_pipeline_token_to_id(tokenizer->pipeline, text_of(token));
}

bool tokenizer_find_split_point(const Tokenizer *tokenizer, Text text, int64_t min_offset, Range *before)
{
    return sentencepiece_find_split_point(&tokenizer->pipeline->steps, text, min_offset, before);
}

Text tokenizer_id_to_token(const Tokenizer *tokenizer, int32_t id)
{
    return tokenizer_pipeline_id_to_token(tokenizer->pipeline, id);
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id)
{
    return tokenizer_id_to_token(tokenizer, id).size && !tokenizer_token_bytes(tokenizer, id).size;
}

Range tokenizer_find_special(const Tokenizer *tokenizer, Text text)
{
    const AddedVocabulary *added = &tokenizer->pipeline->added;
    Range found = {0};
    for (int64_t at = 0; !added->split_special_tokens && !found.count && at < text.size; at++) {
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
    TokenizerSources sources = sources_copy(pool, &(TokenizerSources){.files = tokenizer->files, .folder = ""});
    chat_templates_replace(pool, &sources, source);
    tokenizer->files = sources.files;
    tokenizer->chat_template = sources_find(&sources, CHAT_TEMPLATE_FILE)->text.bytes;
    tokenizer->tool_use_template = NULL;
}

TokenizerFiles tokenizer_files_with_eos(Pool *pool, const Tokenizer *tokenizer)
{
    if (tokenizer->eos_token_id < 0 || tokenizer->suffix_token_id == tokenizer->eos_token_id)
        return tokenizer->files;
    TokenizerSources sources = sources_copy(pool, &(TokenizerSources){.files = tokenizer->files, .folder = ""});
    TokenizerFile *file = sources_find(&sources, TOKENIZER_JSON_FILE);
    if (!file) {
        sources_set_config_key(pool, &sources, "add_eos_token", json_true());
        return sources.files;
    }
    json_t *definition = json_own(pool, reader_parse(&(TokenizerReader){pool, &(Error){0}}, file->text, 0));
    Affixes affixes = {tokenizer->prefix_token_id, tokenizer->eos_token_id};
    json_object_set_new(definition, "post_processor",
                        post_processor_write(affixes, tokenizer_id_to_token(tokenizer, affixes.prefix),
                                             tokenizer_id_to_token(tokenizer, affixes.suffix)));
    file->text = text_of(pool_format(pool, "%s\n", json_format(pool, definition, JSON_INDENT(2))));
    return sources.files;
}

bool tokenizer_is_bytes(const Tokenizer *tokenizer)
{
    return strcmp(tokenizer->name, TOKENIZER_BYTES) == 0;
}
