/* Assembles a tokenizer as transformers does: first what its files define, then what its tokenizer class adds. */
#include "data/tokenizers/pipeline.h"

#include "core/config/json.h"
#include "data/tokenizers/digest.h"
#include "data/tokenizers/models/sentencepiece.h"

/* Returns a top-level member of tokenizer.json, and names it in any error that follows. */
static const json_t *section_enter(TokenizerReader *reader, const json_t *definition, const char *key)
{
    reader->section = key;
    return json_member(definition, key);
}

/* Early files state no type, so it is told from the model's keys. */
static const char *model_type_guess(const json_t *model)
{
    if (json_member(model, "merges"))
        return "BPE";
    if (json_is_array(json_member(model, "vocab")))
        return "Unigram";
    return json_member(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

static TokenizerStep model_read(TokenizerReader *reader, const json_t *model, const json_t *overrides,
                                Vocabulary *vocabulary, Sha256 *hash)
{
    enum { BPE, UNIGRAM };
    static const char *const types[] = {[BPE] = "BPE", [UNIGRAM] = "Unigram", NULL};
    if (!model)
        reader_fail(reader, "this key is missing; is the file a tokenizer.json?");
    if (reader_choice(reader, model, "type", types, model_type_guess(model)) == UNIGRAM)
        return unigram_read(reader, model, overrides, vocabulary, hash);
    return bpe_read(reader, model, overrides, vocabulary, hash);
}

/* Reads tokenizer.json. Its truncation and padding shape batches, not ids, and transformers drops them too. */
static void definition_read(TokenizerReader *reader, const json_t *definition, PipelineBuilder *builder,
                            TokenizerPipeline *pipeline)
{
    const json_t *components = builder->class_overrides ? builder->class_overrides : definition;
    TokenizerStep model =
        model_read(reader, section_enter(reader, definition, "model"), json_member(builder->class_overrides, "model"),
                   &pipeline->vocabulary, &builder->hash);
    builder->is_bpe = json_member(json_member(definition, "model"), "merges") != NULL;
    normalizer_read(reader, section_enter(reader, components, "normalizer"), &builder->normalizer);
    pre_tokenizer_read(reader, section_enter(reader, components, "pre_tokenizer"), &builder->model_steps);
    step_list_append(reader, &builder->model_steps, model);
    builder->affixes = post_processor_read(reader, section_enter(reader, definition, "post_processor"));
    builder->class_affixes = builder->affixes;
    pipeline->trim = decoder_read(reader, section_enter(reader, components, "decoder"), &builder->decoder);
    reader->section = NULL;
    builder->added_tokens =
        json_member(definition, "added_tokens") ? reader_list(reader, definition, "added_tokens") : NULL;
    pipeline->rules_digest = tokenizer_rules_digest(reader->pool, builder, definition);
    tokenizer_hash_components(&builder->hash, definition);
}

static void added_list_read(TokenizerReader *reader, const json_t *tokens, TokenizerPipeline *pipeline)
{
    for (size_t i = 0; i < json_array_size(tokens); i++)
        added_token_read(reader, json_array_get(tokens, i), &pipeline->vocabulary, &pipeline->added);
}

/* Reads the added tokens of all the files, and leaves capacity for `class_token_count` more. */
static void added_tokens_gather(TokenizerReader *reader, const TokenizerSources *sources, const TokenizerConfig *config,
                                const PipelineBuilder *builder, size_t class_token_count, TokenizerPipeline *pipeline)
{
    size_t capacity = class_token_count + json_array_size(builder->added_tokens) +
                      json_array_size(config->added_tokens_decoder) + json_array_size(config->extra_tokens);
    AddedVocabulary *added = &pipeline->added;
    *added = added_vocabulary_create(reader->pool, (int64_t)capacity, &pipeline->vocabulary);

    reader->path = sources->path;
    reader->section = "added_tokens";
    added_list_read(reader, builder->added_tokens, pipeline);

    reader->path = path_join(reader->pool, sources->folder, TOKENIZER_CONFIG_FILE);
    reader->section = "added_tokens_decoder";
    added_list_read(reader, config->added_tokens_decoder, pipeline);

    reader->section = NULL;
    for (size_t i = 0; i < json_array_size(config->extra_tokens); i++) {
        const json_t *token = json_array_get(config->extra_tokens, i);
        if (vocabulary_find(&added->contents, json_string_text(json_member(token, "content"))) == NO_TOKEN)
            added_token_read(reader, token, &pipeline->vocabulary, added);
    }
    added->split_special_tokens = reader_bool(reader, config->json, "split_special_tokens", false);
    reader->path = sources->path;
}

/* Runs the decoder on every token once, so that decoding is a table look-up. Special tokens get no bytes. */
static void token_bytes_compute(Pool *pool, const PipelineBuilder *builder, TokenizerPipeline *pipeline, int64_t count)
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
        if (pipeline->added.tokens[i].id == id)
            text = pipeline->added.contents.texts[i];
    return text.size ? text : text_of("");
}

/* Sets a special token such as "eos_token" to the token with this id, unless the config names one. */
static void special_token_default(const TokenizerPipeline *pipeline, json_t *special_tokens, const char *name,
                                  int32_t id)
{
    Text text = tokenizer_pipeline_id_to_token(pipeline, id);
    if (text.size && !json_member(special_tokens, name))
        json_object_set_new(special_tokens, name, json_stringn(text.bytes, (size_t)text.size));
}

static int32_t eos_token_find(const Tokenizer *tokenizer)
{
    Text eos = json_string_text(json_member(tokenizer->special_tokens, "eos_token"));
    return eos.size ? tokenizer_pipeline_token_to_id(tokenizer->pipeline, eos) : NO_TOKEN;
}

static void special_tokens_resolve(TokenizerReader *reader, const TokenizerConfig *config,
                                   const PipelineBuilder *builder, Tokenizer *tokenizer)
{
    const TokenizerPipeline *pipeline = tokenizer->pipeline;
    json_t *special_tokens = config->special_tokens;
    tokenizer->special_tokens = special_tokens;
    const json_t *eos_id = json_member(config->json, "eos_token_id");
    special_token_default(pipeline, special_tokens, "eos_token",
                          eos_id ? reader_id(reader, eos_id, "eos_token_id") : builder->eos_token_id);
    special_token_default(pipeline, special_tokens, "bos_token", builder->affixes.prefix);
    tokenizer->eos_token_id = eos_token_find(tokenizer);
    tokenizer->prefix_token_id = builder->affixes.prefix;
    tokenizer->suffix_token_id = builder->affixes.suffix;
    tokenizer->clean_up_spaces =
        !builder->is_bpe && json_is_true(json_member(config->json, "clean_up_tokenization_spaces"));
}

/* Writes eos_token into the files, since transformers would otherwise take it from the class of whatever model they are
 * copied beside. It does so only for an added token: naming any other would make it one, and change ids. */
static void eos_token_record(Pool *pool, TokenizerSources *sources, const TokenizerConfig *config,
                             const Tokenizer *tokenizer)
{
    json_t *eos = json_member(tokenizer->special_tokens, "eos_token");
    bool is_added = vocabulary_find(&tokenizer->pipeline->added.contents, json_string_text(eos)) != NO_TOKEN;
    if (is_added && !json_object_get(config->json, "eos_token"))
        sources_set_config_key(pool, sources, "eos_token", json_incref(eos));
}

/* Returns the special tokens that the class adds where the files do not. A default that the vocabulary lacks is left
 * out, since the model has no embedding for it. The exception is the sentinels that follow T5's SentencePiece model. */
static json_t *class_added_tokens(Pool *pool, const TokenizerConfig *config, const PipelineBuilder *builder,
                                  const Vocabulary *vocabulary)
{
    enum { DEFAULT_SENTINELS = 100 };
    json_t *tokens = json_own(pool, json_array());
    const char *name = NULL;
    json_t *text = NULL;
    json_t *special_tokens = class_special_tokens(pool, builder->class, config);
    json_object_foreach (special_tokens, name, text)
        if (json_member(config->json, name) || vocabulary_find(vocabulary, json_string_text(text)) != NO_TOKEN)
            json_array_append(tokens, text);
    for (int32_t id = 0; builder->class && builder->is_special && id < vocabulary->end; id++)
        if (builder->is_special[id])
            json_array_append_new(tokens, json_string_lossy(vocabulary->texts[id].bytes));
    bool has_sentinels = builder->class == CLASS_T5 && !json_member(config->json, "extra_ids");
    for (int i = DEFAULT_SENTINELS - 1; has_sentinels && i >= 0; i--) {
        const char *sentinel = pool_format(pool, "<extra_id_%d>", i);
        if (builder->is_special || vocabulary_find(vocabulary, text_of(sentinel)) != NO_TOKEN)
            json_array_append_new(tokens, json_string(sentinel));
    }
    return tokens;
}

/* Makes each of `tokens` a special added token, unless it is an added token already. */
static void class_tokens_add(TokenizerReader *reader, const json_t *tokens, TokenizerPipeline *pipeline)
{
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        json_t *text = json_array_get(tokens, i);
        if (vocabulary_find(&pipeline->added.contents, json_string_text(text)) != NO_TOKEN)
            continue;
        json_t *token = json_own(reader->pool, json_pack("{s:O,s:b}", "content", text, "special", true));
        added_token_read(reader, token, &pipeline->vocabulary, &pipeline->added);
    }
}

/* Adds the class's special tokens and defaults. This comes after `digest`, which checkpoints store, so it enters only
 * `encoding_digest`. If the class changes nothing, the two are equal. */
static void class_apply(TokenizerReader *reader, const TokenizerConfig *config, const PipelineBuilder *builder,
                        const json_t *tokens, Tokenizer *tokenizer)
{
    TokenizerPipeline *pipeline = tokenizer->pipeline;
    const Tokenizer before = *tokenizer;
    int32_t added_before = pipeline->added.contents.count;
    class_tokens_add(reader, tokens, pipeline);

    const char *name = NULL;
    json_t *text = NULL;
    json_t *special_tokens = class_special_tokens(reader->pool, builder->class, config);
    json_object_foreach (special_tokens, name, text) {
        int32_t id = tokenizer_pipeline_token_to_id(pipeline, json_string_text(text));
        special_token_default(pipeline, tokenizer->special_tokens, name, id);
    }
    tokenizer->eos_token_id = eos_token_find(tokenizer);
    tokenizer->prefix_token_id = builder->class == CLASS_T5 ? NO_TOKEN : builder->class_affixes.prefix;
    tokenizer->suffix_token_id = builder->class == CLASS_T5 ? tokenizer->eos_token_id : builder->class_affixes.suffix;

    bool has_same_ids = tokenizer->eos_token_id == before.eos_token_id &&
                        tokenizer->prefix_token_id == before.prefix_token_id &&
                        tokenizer->suffix_token_id == before.suffix_token_id;
    bool is_unchanged = has_same_ids && !builder->class_overrides && pipeline->added.contents.count == added_before;
    tokenizer->encoding_digest =
        is_unchanged ? tokenizer->digest : tokenizer_encoding_digest(reader->pool, builder, tokenizer);
}

static void pipeline_finish(TokenizerReader *reader, const PipelineBuilder *builder, Tokenizer *tokenizer)
{
    TokenizerPipeline *pipeline = tokenizer->pipeline;
    added_vocabulary_append_steps(reader, &pipeline->added, &builder->normalizer, &pipeline->steps);
    for (int i = 0; i < builder->model_steps.count; i++)
        step_list_append(reader, &pipeline->steps, builder->model_steps.items[i]);
    tokenizer->vocab_size = max_i64(pipeline->vocabulary.end, pipeline->added.next_id);
    token_bytes_compute(reader->pool, builder, pipeline, tokenizer->vocab_size);
    if (max_i64(builder->affixes.prefix, builder->affixes.suffix) >= tokenizer->vocab_size)
        reader_fail(reader, "post_processor adds an id beyond the last, %lld", (long long)tokenizer->vocab_size - 1);
}

/* Resolves the class and reads the main file. Returns the special tokens that the class will add. */
static json_t *builder_read(TokenizerReader *reader, TokenizerSources *sources, const TokenizerConfig *config,
                            PipelineBuilder *builder, TokenizerPipeline *pipeline)
{
    TokenizerFile file = sources->files.items[0];
    const char *config_path = reader->path;
    reader->path = sources->path;
    bool is_json = strcmp(file.name, TOKENIZER_JSON_FILE) == 0;
    json_t *definition = is_json ? reader_parse(reader, file.text, 0) : NULL;
    if (reader->failed)
        return NULL;
    reader->path = config_path;
    builder->class = class_resolve(reader, sources, config, definition);
    builder->class_overrides = is_json ? class_components(reader, builder->class, config, definition) : NULL;
    reader->path = sources->path;
    if (is_json) {
        definition_read(reader, definition, builder, pipeline);
    } else {
        sentencepiece_read(reader, file.text, config, builder, pipeline);
        pipeline->rules_digest = tokenizer_rules_digest(reader->pool, builder, NULL);
    }
    json_t *tokens = reader->failed ? NULL : class_added_tokens(reader->pool, config, builder, &pipeline->vocabulary);
    if (tokens)
        added_tokens_gather(reader, sources, config, builder, json_array_size(tokens), pipeline);
    json_decref(definition);
    return tokens;
}

bool tokenizer_pipeline_build(Pool *pool, TokenizerSources *sources, Tokenizer *tokenizer, Error *error)
{
    TokenizerReader reader = {pool, error};
    TokenizerConfig config = tokenizer_config_read(&reader, sources);
    *tokenizer = (Tokenizer){.chat_template = json_string_value(json_member(config.templates, TEMPLATE_DEFAULT)),
                             .tool_use_template = json_string_value(json_member(config.templates, "tool_use")),
                             .pipeline = POOL_NEW(pool, TokenizerPipeline, 1)};
    PipelineBuilder builder = {.eos_token_id = NO_TOKEN, .hash = sha256_init()};
    reader.path = path_join(pool, sources->folder, TOKENIZER_CONFIG_FILE);
    json_t *tokens = builder_read(&reader, sources, &config, &builder, tokenizer->pipeline);
    if (!reader.failed) {
        special_tokens_resolve(&reader, &config, &builder, tokenizer);
        tokenizer_hash_tokens(&builder.hash, tokenizer);
        eos_token_record(pool, sources, &config, tokenizer);
    }
    tokenizer->digest = sha256_final(&builder.hash);
    tokenizer->files = sources->files;
    if (reader.failed)
        return false;
    class_apply(&reader, &config, &builder, tokens, tokenizer);
    pipeline_finish(&reader, &builder, tokenizer);
    return !reader.failed;
}
