/* Hashes a tokenizer's definition, its behaviour and its chat templates. */
#include "data/tokenizers/digest.h"

void tokenizer_hash_text(Sha256 *hash, Text text)
{
    sha256_update(hash, &text.size, sizeof text.size);
    sha256_update(hash, text.bytes, text.size);
}

static void component_hash(Sha256 *hash, const json_t *component)
{
    Pool pool = {0};
    const char *canonical =
        json_is_object(component) ? json_format(&pool, component, JSON_COMPACT | JSON_SORT_KEYS) : "";
    tokenizer_hash_text(hash, text_of(canonical));
    pool_free(&pool);
}

void tokenizer_hash_components(Sha256 *hash, const json_t *definition)
{
    component_hash(hash, json_member(definition, "normalizer"));
    component_hash(hash, json_member(definition, "pre_tokenizer"));
}

static void added_token_hash(Sha256 *hash, const AddedVocabulary *added, int32_t index)
{
    AddedToken token = added->tokens[index];
    bool is_never_matched = token.special && added->split_special_tokens;
    const int32_t facts[] = {token.id,     token.normalized,  token.lstrip,
                             token.rstrip, token.single_word, is_never_matched};
    tokenizer_hash_text(hash, added->contents.texts[index]);
    sha256_update(hash, facts, sizeof facts);
}

void tokenizer_hash_tokens(Sha256 *hash, const Tokenizer *tokenizer)
{
    const TokenizerPipeline *pipeline = tokenizer->pipeline;
    for (int32_t id = 0; id < pipeline->vocabulary.end; id++)
        tokenizer_hash_text(hash, pipeline->vocabulary.texts[id]);
    for (int32_t i = 0; i < pipeline->added.contents.count; i++)
        added_token_hash(hash, &pipeline->added, i);
    const int32_t ids[] = {tokenizer->prefix_token_id, tokenizer->suffix_token_id, tokenizer->eos_token_id};
    sha256_update(hash, ids, sizeof ids);
}

Digest tokenizer_rules_digest(Pool *pool, const PipelineBuilder *builder, const json_t *definition)
{
    Sha256 hash = sha256_init();
    tokenizer_hash_text(&hash, text_of(sha256_peek(&builder->hash).hex));
    if (builder->class_overrides)
        tokenizer_hash_text(&hash, text_of(json_format(pool, builder->class_overrides, JSON_SORT_KEYS)));
    else
        tokenizer_hash_components(&hash, definition);
    return sha256_final(&hash);
}

Digest tokenizer_encoding_digest(Pool *pool, const PipelineBuilder *builder, const Tokenizer *tokenizer)
{
    const char *overrides = builder->class_overrides ? json_format(pool, builder->class_overrides, JSON_SORT_KEYS) : "";
    Sha256 hash = sha256_init();
    tokenizer_hash_text(&hash, text_of(tokenizer->digest.hex));
    tokenizer_hash_text(&hash, text_of(overrides));
    tokenizer_hash_tokens(&hash, tokenizer);
    return sha256_final(&hash);
}

/* This goes in the order of ids, since files list their added tokens in any order. */
Digest tokenizer_behavior_digest(const Tokenizer *tokenizer)
{
    const TokenizerPipeline *pipeline = tokenizer->pipeline;
    const AddedVocabulary *added = &pipeline->added;
    Pool pool = {0};
    int32_t *added_number = POOL_NEW(&pool, int32_t, tokenizer->vocab_size); /* an added token's index plus one */
    for (int32_t i = 0; i < added->contents.count; i++)
        added_number[added->tokens[i].id] = i + 1;
    Sha256 hash = sha256_init();
    tokenizer_hash_text(&hash, text_of(pipeline->rules_digest.hex));
    for (int32_t id = 0; id < tokenizer->vocab_size; id++) {
        bool is_added = added_number[id] > 0;
        tokenizer_hash_text(&hash, id < pipeline->vocabulary.end ? pipeline->vocabulary.texts[id] : (Text){0});
        tokenizer_hash_text(&hash, pipeline->token_bytes[id]);
        sha256_update(&hash, &is_added, sizeof is_added);
        if (is_added)
            added_token_hash(&hash, added, added_number[id] - 1);
    }
    const int32_t rest[] = {tokenizer->prefix_token_id, tokenizer->suffix_token_id, tokenizer->eos_token_id,
                            (int32_t)pipeline->trim};
    sha256_update(&hash, rest, sizeof rest);
    pool_free(&pool);
    return sha256_final(&hash);
}

Digest tokenizer_chat_digest(const Tokenizer *tokenizer)
{
    Pool pool = {0};
    json_t *all =
        json_pack("[s?,O?,s*]", tokenizer->chat_template, tokenizer->special_tokens, tokenizer->tool_use_template);
    Text text = text_of(json_format(&pool, json_own(&pool, all), JSON_COMPACT | JSON_SORT_KEYS));
    Digest digest = sha256_of(text.bytes, text.size);
    pool_free(&pool);
    return digest;
}
