/* Writes new tokens into a tokenizer's files, and builds it anew from those, as every later reader will. */
#include "data/tokenizers/special_tokens.h"

#include "core/config/json.h"
#include "core/text.h"
#include "data/tokenizers/pipeline.h"

static bool entry_check(const Node *entry, json_t *seen, Error *error)
{
    if (entry->kind != NODE_SCALAR)
        return FAIL_NODE(entry, error, "must be a token's text; put it in quotes");
    Text text = text_of(entry->text);
    if (!text.size)
        return FAIL_NODE(entry, error, "is empty; a token needs at least one character");
    if (text.size > TOKEN_MAX_BYTES)
        return FAIL_NODE(entry, error, "is longer than the limit of %d bytes", TOKEN_MAX_BYTES);
    if (!text_is_utf8(text))
        return FAIL_NODE(entry, error, "is not valid UTF-8");
    if (json_object_get(seen, entry->text))
        return FAIL_NODE(entry, error, "repeats '%.100s'; list each token once", entry->text);
    json_object_set_new(seen, entry->text, json_true());
    return true;
}

bool special_tokens_read_list(Pool *pool, const Node *node, StringList *tokens, Error *error)
{
    *tokens = (StringList){0};
    if (!node)
        return true;
    if (node->kind != NODE_LIST)
        return FAIL_NODE(node, error, "must be a list of tokens, such as [\"<|im_start|>\", \"<|im_end|>\"]");
    if (node->count > MAX_TOKENS_TO_ADD)
        return FAIL_NODE(node, error, "has %d tokens, and the limit is %d", node->count, MAX_TOKENS_TO_ADD);
    json_t *seen = json_own(pool, json_object());
    for (int i = 0; i < node->count; i++) {
        if (!entry_check(node->children[i], seen, error))
            return false;
        POOL_APPEND(pool, tokens->items, tokens->count, node->children[i]->text);
    }
    return true;
}

static bool has_special_token(const AddedVocabulary *added, const char *token)
{
    int32_t index = vocabulary_find(&added->contents, text_of(token));
    return index != NO_TOKEN && added->tokens[index].special;
}

static json_t *added_token_write(Text content, AddedToken token)
{
    return json_pack("{s:i,s:s%,s:b,s:b,s:b,s:b,s:b}", "id", token.id, "content", content.bytes, (size_t)content.size,
                     "single_word", token.single_word, "lstrip", token.lstrip, "rstrip", token.rstrip, "normalized",
                     token.normalized, "special", token.special);
}

/* Returns all added tokens, old and new, in the order of their ids. The old ones must be there too, wherever they came
 * from, since readers number the tokens as they meet them. */
static json_t *added_tokens_list(Pool *pool, const Tokenizer *tokenizer, StringList tokens)
{
    const AddedVocabulary *added = &tokenizer->pipeline->added;
    json_t **by_id = POOL_NEW(pool, json_t *, tokenizer->vocab_size + tokens.count);
    for (int32_t i = 0; i < added->contents.count; i++)
        by_id[added->tokens[i].id] = json_own(pool, added_token_write(added->contents.texts[i], added->tokens[i]));
    int32_t next_id = (int32_t)tokenizer->vocab_size;
    for (int i = 0; i < tokens.count; i++) {
        if (has_special_token(added, tokens.items[i]))
            continue;
        int32_t known_id = tokenizer_token_to_id(tokenizer, tokens.items[i]);
        AddedToken token = {.id = known_id == NO_TOKEN ? next_id++ : known_id, .special = true};
        by_id[token.id] = json_own(pool, added_token_write(text_of(tokens.items[i]), token));
    }
    json_t *list = json_own(pool, json_array());
    for (int32_t id = 0; id < next_id; id++)
        if (by_id[id])
            json_array_append(list, by_id[id]);
    return list;
}

/* Returns a value of special_tokens_map.json as a new reference, with each token reduced to its text. */
static json_t *token_texts(json_t *value)
{
    if (json_member(value, "content"))
        return json_incref(json_member(value, "content"));
    json_t *texts = json_copy(value);
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_set_new(texts, i, token_texts(json_array_get(value, i)));
    return texts;
}

/* transformers ignores the two older files once the config has added_tokens_decoder, so what they say moves there. */
static void config_write(TokenizerReader *reader, TokenizerSources *sources, const json_t *added_tokens)
{
    Pool *pool = reader->pool;
    TokenizerConfig config = tokenizer_config_read(reader, sources);
    json_t *map = sources_parse(reader, sources, SPECIAL_TOKENS_MAP_FILE);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (map, key, value)
        sources_set_config_key(pool, sources, key, token_texts(json_object_get(config.json, key)));
    sources_remove(sources, SPECIAL_TOKENS_MAP_FILE);
    sources_remove(sources, ADDED_TOKENS_FILE);

    json_t *decoder = json_object();
    for (size_t i = 0; i < json_array_size(added_tokens); i++) {
        json_t *token = json_copy(json_array_get(added_tokens, i));
        const char *id = pool_format(pool, "%lld", (long long)json_integer_value(json_member(token, "id")));
        json_object_del(token, "id");
        json_object_set_new(decoder, id, token);
    }
    sources_set_config_key(pool, sources, "added_tokens_decoder", decoder);
}

/* Programs other than transformers read tokenizer.json alone. */
static void definition_write(TokenizerReader *reader, TokenizerFile *file, json_t *added_tokens)
{
    Pool *pool = reader->pool;
    json_t *definition = reader_parse(reader, file->text, 0);
    json_object_set(definition, "added_tokens", added_tokens);
    file->text = text_of(pool_format(pool, "%s\n", json_format(pool, definition, JSON_INDENT(2))));
    json_decref(definition);
}

static bool tokenizer_check_extensible(const Tokenizer *tokenizer, Error *error)
{
    if (tokenizer_is_bytes(tokenizer))
        return FAIL_INPUT(error, "the " TOKENIZER_BYTES " tokenizer reads all text as bytes, and takes no tokens; name "
                                 "another as `tokenizer`");
    if (tokenizer->pipeline->added.split_special_tokens)
        return FAIL_INPUT(error,
                          "the tokenizer %s would never match them; remove split_special_tokens from its "
                          "tokenizer_config.json",
                          tokenizer->name);
    return true;
}

bool tokenizer_add_special_tokens(Pool *pool, Tokenizer *tokenizer, StringList tokens, const char *model_type,
                                  Error *error)
{
    if (!tokenizer_check_extensible(tokenizer, error))
        return false;
    bool has_all = true;
    for (int i = 0; i < tokens.count; i++)
        has_all &= has_special_token(&tokenizer->pipeline->added, tokens.items[i]);
    if (has_all)
        return true;
    const char *name = tokenizer->name;
    if (tokenizer->pipeline->added.next_id != tokenizer->vocab_size)
        return FAIL_INPUT(error, "the tokenizer %s has gaps in its ids, so a new token could get one that is in use",
                          name);

    TokenizerSources original = {.files = tokenizer->files, .path = name, .folder = name, .model_type = model_type};
    TokenizerSources sources = sources_copy(pool, &original);
    TokenizerReader reader = {pool, error};
    json_t *added_tokens = added_tokens_list(pool, tokenizer, tokens);
    config_write(&reader, &sources, added_tokens);
    if (sources_find(&sources, TOKENIZER_JSON_FILE))
        definition_write(&reader, sources_find(&sources, TOKENIZER_JSON_FILE), added_tokens);
    if (reader.failed || !tokenizer_pipeline_build(pool, &sources, tokenizer, error))
        return false;
    tokenizer->name = name;
    return true;
}
