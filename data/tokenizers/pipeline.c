#include "data/tokenizers/pipeline.h"

#include "core/json.h"

static void text_digest(Sha256 *hash, Text text)
{
    sha256_add(hash, &text.size, sizeof text.size);
    sha256_add(hash, text.bytes, text.size);
}

static const json_t *section_enter(Reader *reader, const json_t *root, const char *key)
{
    reader->section = key;
    return member_get(root, key);
}

static void section_digest(Sha256 *hash, const json_t *root, const char *key)
{
    Pool pool = {0};
    const json_t *section = member_get(root, key);
    text_digest(hash,
                text_of(json_is_object(section) ? json_format(&pool, section, JSON_COMPACT | JSON_SORT_KEYS) : ""));
    pool_free(&pool);
}

static Step model_read(Reader *reader, const json_t *part, Vocabulary *vocabulary, Sha256 *hash)
{
    static const char *const types[] = {"BPE", "Unigram", NULL};
    if (!part)
        reader_fail(reader, "this key is missing; is the file a tokenizer.json?");
    /* Early files state no type. */
    const char *likely = member_get(part, "merges")                     ? "BPE"
                         : json_is_array(member_get(part, "vocab"))     ? "Unigram"
                         : member_get(part, "max_input_chars_per_word") ? "WordPiece"
                                                                        : "WordLevel";
    return (reader_choice(reader, part, "type", types, likely) ? unigram_read : bpe_read)(reader, part, vocabulary,
                                                                                          hash);
}

/* Truncation and padding shape batches, not ids, and transformers too drops them. */
static void definition_read(Reader *reader, const json_t *root, Draft *draft, Pipeline *pipeline)
{
    Step model = model_read(reader, section_enter(reader, root, "model"), &pipeline->vocabulary, &draft->hash);
    draft->is_bpe = member_get(member_get(root, "model"), "merges") != NULL;
    normalizer_read(reader, section_enter(reader, root, "normalizer"), &draft->normalizer);
    pre_tokenizer_read(reader, section_enter(reader, root, "pre_tokenizer"), &draft->words);
    chain_append(reader, &draft->words, model);
    draft->frame = post_processor_read(reader, section_enter(reader, root, "post_processor"));
    pipeline->trim = decoder_read(reader, section_enter(reader, root, "decoder"), &draft->decoder);
    reader->section = NULL;
    draft->added_tokens = member_get(root, "added_tokens") ? reader_list(reader, root, "added_tokens") : NULL;
    section_digest(&draft->hash, root, "normalizer");
    section_digest(&draft->hash, root, "pre_tokenizer");
}

static void added_gather(Reader *reader, const Sources *sources, const Settings *settings, const Draft *draft,
                         Pipeline *pipeline)
{
    const json_t *lists[] = {draft->added_tokens, settings->listed, settings->named};
    size_t most = json_array_size(lists[0]) + json_array_size(lists[1]) + json_array_size(lists[2]);
    Added *added = &pipeline->added;
    *added = added_create(reader->pool, (int64_t)most, &pipeline->vocabulary);
    for (int i = 0; i < COUNT_OF(lists); i++) {
        reader->path = i ? path_join(reader->pool, sources->folder, FILE_CONFIG) : sources->path;
        reader->section = (const char *[]){"added_tokens", "added_tokens_decoder", NULL}[i];
        size_t index = 0;
        const json_t *token = NULL;
        json_array_foreach (lists[i], index, token)
            if (lists[i] != settings->named ||
                vocabulary_find(&added->contents, string_text(member_get(token, "content"))) == NO_TOKEN)
                added_read(reader, token, &pipeline->vocabulary, added);
    }
    added->split_special = reader_flag(reader, settings->config, "split_special_tokens", false);
    reader->path = sources->path;
}

static void spellings_make(Pool *pool, const Draft *draft, Pipeline *pipeline, int64_t count)
{
    const Added *added = &pipeline->added;
    Flow flow = flow_begin(&draft->decoder);
    pipeline->spellings = POOL_NEW(pool, Text, count);
    for (int32_t id = 0; id < pipeline->vocabulary.end; id++)
        if (!draft->special || !draft->special[id])
            pipeline->spellings[id] = text_copy(pool, flow_run(&flow, pipeline->vocabulary.texts[id]));
    for (int32_t i = 0; i < added->contents.count; i++)
        pipeline->spellings[added->tokens[i].id] =
            added->tokens[i].special ? (Text){0} : text_copy(pool, flow_run(&flow, added->sought[i]));
    flow_end(&flow);
}

int32_t pipeline_find(const Pipeline *pipeline, Text text)
{
    int32_t index = vocabulary_find(&pipeline->added.contents, text);
    return index == NO_TOKEN ? vocabulary_find(&pipeline->vocabulary, text) : pipeline->added.tokens[index].id;
}

Text pipeline_name(const Pipeline *pipeline, int32_t id)
{
    Text text = id >= 0 && id < pipeline->vocabulary.end ? pipeline->vocabulary.texts[id] : (Text){0};
    for (int32_t i = 0; i < pipeline->added.contents.count; i++)
        text = pipeline->added.tokens[i].id == id ? pipeline->added.contents.texts[i] : text;
    return text.size ? text : text_of("");
}

/* Gives a role that the settings leave open to the token with this id. */
static void role_fill(const Pipeline *pipeline, json_t *roles, const char *role, int32_t id)
{
    Text text = pipeline_name(pipeline, id);
    if (text.size && !member_get(roles, role))
        json_object_set_new(roles, role, json_stringn(text.bytes, (size_t)text.size));
}

static void roles_settle(Reader *reader, const Settings *settings, const Draft *draft, Tokenizer *tokenizer)
{
    const Pipeline *pipeline = tokenizer->pipeline;
    json_t *roles = tokenizer->special_tokens = settings->special_tokens;
    const json_t *end_id = member_get(settings->config, "eos_token_id");
    role_fill(pipeline, roles, "eos_token", end_id ? reader_id(reader, end_id, "eos_token_id") : draft->end_token);
    role_fill(pipeline, roles, "bos_token", draft->frame.before);
    Text end = string_text(member_get(roles, "eos_token"));
    tokenizer->end_token = end.size ? pipeline_find(pipeline, end) : NO_TOKEN;
    tokenizer->begin_token = draft->frame.before;
    tokenizer->suffix_token = draft->frame.after;
    tokenizer->tidies_spaces =
        !draft->is_bpe && json_is_true(member_get(settings->config, "clean_up_tokenization_spaces"));
    if (max_i64(draft->frame.before, draft->frame.after) >= tokenizer->vocabulary)
        reader_fail(reader, "post_processor adds an id beyond the last, %lld", (long long)tokenizer->vocabulary - 1);
}

/* Checkpoints store the digest, so what enters it must never change. */
static void tokens_digest(Sha256 *hash, const Tokenizer *tokenizer)
{
    const Pipeline *pipeline = tokenizer->pipeline;
    const Added *added = &pipeline->added;
    for (int32_t id = 0; id < pipeline->vocabulary.end; id++)
        text_digest(hash, pipeline->vocabulary.texts[id]);
    for (int32_t i = 0; i < added->contents.count; i++) {
        AddedToken token = added->tokens[i];
        const int32_t facts[] = {token.id,     token.normalized,  token.lstrip,
                                 token.rstrip, token.single_word, token.special && added->split_special};
        text_digest(hash, added->contents.texts[i]);
        sha256_add(hash, facts, sizeof facts);
    }
    const int32_t ids[] = {tokenizer->begin_token, tokenizer->suffix_token, tokenizer->end_token};
    sha256_add(hash, ids, sizeof ids);
}

static void pipeline_finish(Reader *reader, const Sources *sources, const Settings *settings, Draft *draft,
                            Tokenizer *tokenizer)
{
    Pipeline *pipeline = tokenizer->pipeline;
    added_chain(reader, &pipeline->added, &draft->normalizer, &pipeline->chain);
    for (int i = 0; i < draft->words.count; i++)
        chain_append(reader, &pipeline->chain, draft->words.steps[i]);
    tokenizer->vocabulary = max_i64(pipeline->vocabulary.end, pipeline->added.next_id);
    spellings_make(reader->pool, draft, pipeline, tokenizer->vocabulary);
    roles_settle(reader, settings, draft, tokenizer);
    tokens_digest(&draft->hash, tokenizer);
    /* Naming a token that is not yet an added one would make it one, and change ids. */
    json_t *end = member_get(tokenizer->special_tokens, "eos_token");
    bool is_added = vocabulary_find(&pipeline->added.contents, string_text(end)) != NO_TOKEN;
    tokenizer->files = sources_complete(reader->pool, sources, settings, is_added ? end : NULL);
}

bool pipeline_build(Pool *pool, const Sources *sources, Tokenizer *tokenizer, Error *error)
{
    Reader reader = {pool, error};
    Settings settings = settings_read(&reader, sources);
    Pipeline *pipeline = POOL_NEW(pool, Pipeline, 1);
    *tokenizer = (Tokenizer){.chat_template = json_string_value(member_get(settings.templates, TEMPLATE_DEFAULT)),
                             .tool_template = json_string_value(member_get(settings.templates, "tool_use")),
                             .pipeline = pipeline};
    Draft draft = {.end_token = NO_TOKEN, .hash = sha256_begin()};
    TokenizerFile file = sources->files.items[0];
    json_t *root = NULL;
    reader.path = sources->path;
    if (strcmp(file.name, FILE_TOKENIZER) != 0)
        sentencepiece_read(&reader, file.text, &settings, &draft, pipeline);
    else if ((root = reader_parse(&reader, file.text, 0)))
        definition_read(&reader, root, &draft, pipeline);
    if (!reader.failed)
        added_gather(&reader, sources, &settings, &draft, pipeline);
    json_decref(root);
    if (!reader.failed)
        pipeline_finish(&reader, sources, &settings, &draft, tokenizer);
    tokenizer->encoding = tokenizer->digest = sha256_end(&draft.hash);
    return !reader.failed;
}
