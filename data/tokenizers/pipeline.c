#include "data/tokenizers/pipeline.h"

#include "core/config/json.h"

static void text_digest(Sha256 *hash, Text text)
{
    sha256_update(hash, &text.size, sizeof text.size);
    sha256_update(hash, text.bytes, text.size);
}

static const json_t *section_enter(TokenizerReader *reader, const json_t *root, const char *key)
{
    reader->section = key;
    return json_member(root, key);
}

static void section_digest(Sha256 *hash, const json_t *root, const char *key)
{
    Pool pool = {0};
    const json_t *section = json_member(root, key);
    text_digest(hash,
                text_of(json_is_object(section) ? json_format(&pool, section, JSON_COMPACT | JSON_SORT_KEYS) : ""));
    pool_free(&pool);
}

static TokenizerStep model_read(TokenizerReader *reader, const json_t *component, const json_t *options,
                                Vocabulary *vocabulary, Sha256 *hash)
{
    static const char *const types[] = {"BPE", "Unigram", NULL};
    if (!component)
        reader_fail(reader, "this key is missing; is the file a tokenizer.json?");
    /* Early files state no type. */
    const char *likely = json_member(component, "merges")                     ? "BPE"
                         : json_is_array(json_member(component, "vocab"))     ? "Unigram"
                         : json_member(component, "max_input_chars_per_word") ? "WordPiece"
                                                                              : "WordLevel";
    return reader_choice(reader, component, "type", types, likely)
               ? unigram_read(reader, component, options, vocabulary, hash)
               : bpe_read(reader, component, options, vocabulary, hash);
}

/* What a class builds takes the place of the files' own sections. */
static Digest rules_digest(Pool *pool, const PipelineBuilder *builder, const json_t *root)
{
    Sha256 hash = sha256_init();
    text_digest(&hash, text_of(sha256_peek(&builder->hash).hex));
    if (builder->class_overrides) {
        text_digest(&hash, text_of(json_format(pool, builder->class_overrides, JSON_SORT_KEYS)));
    } else {
        section_digest(&hash, root, "normalizer");
        section_digest(&hash, root, "pre_tokenizer");
    }
    return sha256_final(&hash);
}

/* Truncation and padding shape batches, not ids, and transformers too drops them. */
static void definition_read(TokenizerReader *reader, const json_t *root, PipelineBuilder *builder,
                            TokenizerPipeline *pipeline)
{
    const json_t *used = builder->class_overrides ? builder->class_overrides : root;
    TokenizerStep model =
        model_read(reader, section_enter(reader, root, "model"), json_member(builder->class_overrides, "model"),
                   &pipeline->vocabulary, &builder->hash);
    builder->is_bpe = json_member(json_member(root, "model"), "merges") != NULL;
    normalizer_read(reader, section_enter(reader, used, "normalizer"), &builder->normalizer);
    pre_tokenizer_read(reader, section_enter(reader, used, "pre_tokenizer"), &builder->model_steps);
    step_list_append(reader, &builder->model_steps, model);
    builder->class_affixes = builder->affixes =
        post_processor_read(reader, section_enter(reader, root, "post_processor"));
    pipeline->trim = decoder_read(reader, section_enter(reader, used, "decoder"), &builder->decoder);
    reader->section = NULL;
    builder->added_tokens = json_member(root, "added_tokens") ? reader_list(reader, root, "added_tokens") : NULL;
    pipeline->rules_digest = rules_digest(reader->pool, builder, root);
    section_digest(&builder->hash, root, "normalizer");
    section_digest(&builder->hash, root, "pre_tokenizer");
}

static void added_gather(TokenizerReader *reader, const TokenizerSources *sources, const TokenizerConfig *settings,
                         const PipelineBuilder *builder, size_t spare, TokenizerPipeline *pipeline)
{
    const json_t *lists[] = {builder->added_tokens, settings->added_tokens_decoder, settings->extra_tokens};
    size_t most = spare + json_array_size(lists[0]) + json_array_size(lists[1]) + json_array_size(lists[2]);
    AddedVocabulary *added = &pipeline->added;
    *added = added_vocabulary_create(reader->pool, (int64_t)most, &pipeline->vocabulary);
    for (int i = 0; i < COUNT_OF(lists); i++) {
        reader->path = i ? path_join(reader->pool, sources->folder, TOKENIZER_CONFIG_FILE) : sources->path;
        reader->section = (const char *[]){"added_tokens", "added_tokens_decoder", NULL}[i];
        size_t index = 0;
        const json_t *token = NULL;
        json_array_foreach (lists[i], index, token)
            if (lists[i] != settings->extra_tokens ||
                vocabulary_find(&added->contents, json_string_text(json_member(token, "content"))) == NO_TOKEN)
                added_token_read(reader, token, &pipeline->vocabulary, added);
    }
    added->split_special_tokens = reader_bool(reader, settings->json, "split_special_tokens", false);
    reader->path = sources->path;
}

static void spellings_make(Pool *pool, const PipelineBuilder *builder, TokenizerPipeline *pipeline, int64_t count)
{
    const AddedVocabulary *added = &pipeline->added;
    StepRunner runner = runner_create(&builder->decoder);
    pipeline->token_bytes = POOL_NEW(pool, Text, count);
    for (int32_t id = 0; id < pipeline->vocabulary.end; id++)
        if (!builder->is_special || !builder->is_special[id])
            pipeline->token_bytes[id] = text_copy(pool, runner_run(&runner, pipeline->vocabulary.texts[id]));
    for (int32_t i = 0; i < added->contents.count; i++)
        pipeline->token_bytes[added->tokens[i].id] =
            added->tokens[i].special ? (Text){0} : text_copy(pool, runner_run(&runner, added->match_texts[i]));
    runner_free(&runner);
}

int32_t tokenizer_pipeline_token_to_id(const TokenizerPipeline *pipeline, Text text)
{
    int32_t index = vocabulary_find(&pipeline->added.contents, text);
    return index == NO_TOKEN ? vocabulary_find(&pipeline->vocabulary, text) : pipeline->added.tokens[index].id;
}

Text tokenizer_pipeline_id_to_token(const TokenizerPipeline *pipeline, int32_t id)
{
    Text text = id >= 0 && id < pipeline->vocabulary.end ? pipeline->vocabulary.texts[id] : (Text){0};
    for (int32_t i = 0; i < pipeline->added.contents.count; i++)
        text = pipeline->added.tokens[i].id == id ? pipeline->added.contents.texts[i] : text;
    return text.size ? text : text_of("");
}

/* Gives a role that the settings leave open to the token with this id. */
static void role_fill(const TokenizerPipeline *pipeline, json_t *roles, const char *role, int32_t id)
{
    Text text = tokenizer_pipeline_id_to_token(pipeline, id);
    if (text.size && !json_member(roles, role))
        json_object_set_new(roles, role, json_stringn(text.bytes, (size_t)text.size));
}

static void roles_settle(TokenizerReader *reader, const TokenizerConfig *settings, const PipelineBuilder *builder,
                         Tokenizer *tokenizer)
{
    const TokenizerPipeline *pipeline = tokenizer->pipeline;
    json_t *roles = tokenizer->special_tokens = settings->special_tokens;
    const json_t *end_id = json_member(settings->json, "eos_token_id");
    role_fill(pipeline, roles, "eos_token", end_id ? reader_id(reader, end_id, "eos_token_id") : builder->eos_token_id);
    role_fill(pipeline, roles, "bos_token", builder->affixes.prefix);
    Text end = json_string_text(json_member(roles, "eos_token"));
    tokenizer->eos_token_id = end.size ? tokenizer_pipeline_token_to_id(pipeline, end) : NO_TOKEN;
    tokenizer->prefix_token_id = builder->affixes.prefix;
    tokenizer->suffix_token_id = builder->affixes.suffix;
    tokenizer->clean_up_spaces =
        !builder->is_bpe && json_is_true(json_member(settings->json, "clean_up_tokenization_spaces"));
}

static void added_digest(Sha256 *hash, const AddedVocabulary *added, int32_t index)
{
    AddedToken token = added->tokens[index];
    const int32_t facts[] = {token.id,     token.normalized,  token.lstrip,
                             token.rstrip, token.single_word, token.special && added->split_special_tokens};
    text_digest(hash, added->contents.texts[index]);
    sha256_update(hash, facts, sizeof facts);
}

/* Checkpoints store the digest, so what enters it must never change. */
static void tokens_digest(Sha256 *hash, const Tokenizer *tokenizer)
{
    const TokenizerPipeline *pipeline = tokenizer->pipeline;
    const AddedVocabulary *added = &pipeline->added;
    for (int32_t id = 0; id < pipeline->vocabulary.end; id++)
        text_digest(hash, pipeline->vocabulary.texts[id]);
    for (int32_t i = 0; i < added->contents.count; i++)
        added_digest(hash, added, i);
    const int32_t ids[] = {tokenizer->prefix_token_id, tokenizer->suffix_token_id, tokenizer->eos_token_id};
    sha256_update(hash, ids, sizeof ids);
}

/* It goes by ids, since files list their added tokens in any order. */
Digest tokenizer_pipeline_digest(const Tokenizer *tokenizer)
{
    const TokenizerPipeline *pipeline = tokenizer->pipeline;
    const AddedVocabulary *added = &pipeline->added;
    Pool pool = {0};
    int32_t *places = POOL_NEW(&pool, int32_t, tokenizer->vocab_size); /* among the added tokens, from 1 */
    for (int32_t i = 0; i < added->contents.count; i++)
        places[added->tokens[i].id] = i + 1;
    Sha256 hash = sha256_init();
    text_digest(&hash, text_of(pipeline->rules_digest.hex));
    for (int32_t id = 0; id < tokenizer->vocab_size; id++) {
        text_digest(&hash, id < pipeline->vocabulary.end ? pipeline->vocabulary.texts[id] : (Text){0});
        text_digest(&hash, pipeline->token_bytes[id]);
        sha256_update(&hash, &(bool){places[id] > 0}, 1);
        if (places[id])
            added_digest(&hash, added, places[id] - 1);
    }
    const int32_t rest[] = {tokenizer->prefix_token_id, tokenizer->suffix_token_id, tokenizer->eos_token_id,
                            (int32_t)pipeline->trim};
    sha256_update(&hash, rest, sizeof rest);
    pool_free(&pool);
    return sha256_final(&hash);
}

/* Names the end token in the files, since transformers would take it from the class of whatever model they come to lie
 * beside. Naming a token that is not yet an added one would make it one, and change ids. */
static void end_token_name(Pool *pool, TokenizerSources *sources, const TokenizerConfig *settings,
                           const Tokenizer *tokenizer)
{
    json_t *end = json_member(tokenizer->special_tokens, "eos_token");
    if (!json_object_get(settings->json, "eos_token") &&
        vocabulary_find(&tokenizer->pipeline->added.contents, json_string_text(end)) != NO_TOKEN)
        sources_set_config_key(pool, sources, "eos_token", json_incref(end));
}

/* The special tokens that the class adds where the files do not. Of its defaults that the vocabulary lacks, a model has
 * rows only for the sentinels after T5's SentencePiece model. */
static json_t *class_tokens(Pool *pool, const TokenizerConfig *settings, const PipelineBuilder *builder,
                            const Vocabulary *vocabulary)
{
    enum { USUAL_SENTINELS = 100 };
    json_t *tokens = json_own(pool, json_array());
    const char *role = NULL;
    json_t *text = NULL;
    json_t *roles = class_special_tokens(pool, builder->class, settings);
    json_object_foreach (roles, role, text)
        if (json_member(settings->json, role) || vocabulary_find(vocabulary, json_string_text(text)) != NO_TOKEN)
            json_array_append(tokens, text);
    for (int32_t id = 0; builder->class && builder->is_special && id < vocabulary->end; id++)
        if (builder->is_special[id])
            json_array_append_new(tokens, json_string_lossy(vocabulary->texts[id].bytes));
    bool has_sentinels = builder->class == CLASS_T5 && !json_member(settings->json, "extra_ids");
    for (int i = has_sentinels ? USUAL_SENTINELS : 0; i--;) {
        const char *sentinel = pool_format(pool, "<extra_id_%d>", i);
        if (builder->is_special || vocabulary_find(vocabulary, text_of(sentinel)) != NO_TOKEN)
            json_array_append_new(tokens, json_string(sentinel));
    }
    return tokens;
}

/* It comes after the digest, which checkpoints store, and so has a digest of its own. */
static void class_apply(TokenizerReader *reader, const TokenizerConfig *settings, const PipelineBuilder *builder,
                        json_t *tokens, Tokenizer *tokenizer)
{
    TokenizerPipeline *pipeline = tokenizer->pipeline;
    int32_t added_before = pipeline->added.contents.count;
    size_t index = 0;
    const char *role = NULL;
    json_t *text = NULL;
    json_array_foreach (tokens, index, text)
        if (vocabulary_find(&pipeline->added.contents, json_string_text(text)) == NO_TOKEN)
            added_token_read(reader, json_own(reader->pool, json_pack("{s:O,s:b}", "content", text, "special", true)),
                             &pipeline->vocabulary, &pipeline->added);
    json_t *roles = class_special_tokens(reader->pool, builder->class, settings);
    json_object_foreach (roles, role, text)
        role_fill(pipeline, tokenizer->special_tokens, role,
                  tokenizer_pipeline_token_to_id(pipeline, json_string_text(text)));
    const int32_t ids_before[] = {tokenizer->prefix_token_id, tokenizer->suffix_token_id, tokenizer->eos_token_id};
    Text end = json_string_text(json_member(tokenizer->special_tokens, "eos_token"));
    tokenizer->eos_token_id = end.size ? tokenizer_pipeline_token_to_id(pipeline, end) : NO_TOKEN;
    tokenizer->prefix_token_id = builder->class == CLASS_T5 ? NO_TOKEN : builder->class_affixes.prefix;
    tokenizer->suffix_token_id = builder->class == CLASS_T5 ? tokenizer->eos_token_id : builder->class_affixes.suffix;

    const int32_t ids[] = {tokenizer->prefix_token_id, tokenizer->suffix_token_id, tokenizer->eos_token_id};
    tokenizer->encoding_digest = tokenizer->digest;
    if (!builder->class_overrides && pipeline->added.contents.count == added_before &&
        memcmp(ids, ids_before, sizeof ids) == 0)
        return;
    Sha256 hash = sha256_init();
    text_digest(&hash, text_of(tokenizer->digest.hex));
    text_digest(
        &hash,
        text_of(builder->class_overrides ? json_format(reader->pool, builder->class_overrides, JSON_SORT_KEYS) : ""));
    tokens_digest(&hash, tokenizer);
    tokenizer->encoding_digest = sha256_final(&hash);
}

static void pipeline_finish(TokenizerReader *reader, const PipelineBuilder *builder, Tokenizer *tokenizer)
{
    TokenizerPipeline *pipeline = tokenizer->pipeline;
    added_vocabulary_append_steps(reader, &pipeline->added, &builder->normalizer, &pipeline->steps);
    for (int i = 0; i < builder->model_steps.count; i++)
        step_list_append(reader, &pipeline->steps, builder->model_steps.items[i]);
    tokenizer->vocab_size = max_i64(pipeline->vocabulary.end, pipeline->added.next_id);
    spellings_make(reader->pool, builder, pipeline, tokenizer->vocab_size);
    if (max_i64(builder->affixes.prefix, builder->affixes.suffix) >= tokenizer->vocab_size)
        reader_fail(reader, "post_processor adds an id beyond the last, %lld", (long long)tokenizer->vocab_size - 1);
}

/* Returns the tokens that the class will add. */
static json_t *draft_read(TokenizerReader *reader, TokenizerSources *sources, const TokenizerConfig *settings,
                          PipelineBuilder *builder, TokenizerPipeline *pipeline)
{
    TokenizerFile file = sources->files.items[0];
    const char *settings_path = reader->path;
    reader->path = sources->path;
    bool is_json = strcmp(file.name, TOKENIZER_JSON_FILE) == 0;
    json_t *root = is_json ? reader_parse(reader, file.text, 0) : NULL;
    if (reader->failed)
        return NULL;
    reader->path = settings_path;
    builder->class = class_resolve(reader, sources, settings, root);
    builder->class_overrides = is_json ? class_components(reader, builder->class, settings, root) : NULL;
    reader->path = sources->path;
    if (is_json) {
        definition_read(reader, root, builder, pipeline);
    } else {
        sentencepiece_read(reader, file.text, settings, builder, pipeline);
        pipeline->rules_digest = rules_digest(reader->pool, builder, NULL);
    }
    json_t *tokens = reader->failed ? NULL : class_tokens(reader->pool, settings, builder, &pipeline->vocabulary);
    if (tokens)
        added_gather(reader, sources, settings, builder, json_array_size(tokens), pipeline);
    json_decref(root);
    return tokens;
}

bool tokenizer_pipeline_build(Pool *pool, TokenizerSources *sources, Tokenizer *tokenizer, Error *error)
{
    TokenizerReader reader = {pool, error};
    TokenizerConfig settings = tokenizer_config_read(&reader, sources);
    *tokenizer = (Tokenizer){.chat_template = json_string_value(json_member(settings.templates, TEMPLATE_DEFAULT)),
                             .tool_use_template = json_string_value(json_member(settings.templates, "tool_use")),
                             .pipeline = POOL_NEW(pool, TokenizerPipeline, 1)};
    PipelineBuilder builder = {.eos_token_id = NO_TOKEN, .hash = sha256_init()};
    reader.path = path_join(pool, sources->folder, TOKENIZER_CONFIG_FILE);
    json_t *tokens = draft_read(&reader, sources, &settings, &builder, tokenizer->pipeline);
    if (!reader.failed) {
        roles_settle(&reader, &settings, &builder, tokenizer);
        tokens_digest(&builder.hash, tokenizer);
        end_token_name(pool, sources, &settings, tokenizer);
    }
    tokenizer->digest = sha256_final(&builder.hash);
    tokenizer->files = sources->files;
    if (reader.failed)
        return false;
    class_apply(&reader, &settings, &builder, tokens, tokenizer);
    pipeline_finish(&reader, &builder, tokenizer);
    return !reader.failed;
}
