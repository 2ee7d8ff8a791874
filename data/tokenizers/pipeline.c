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

static Step model_read(Reader *reader, const json_t *part, const json_t *options, Vocabulary *vocabulary, Sha256 *hash)
{
    static const char *const types[] = {"BPE", "Unigram", NULL};
    if (!part)
        reader_fail(reader, "this key is missing; is the file a tokenizer.json?");
    /* Early files state no type. */
    const char *likely = member_get(part, "merges")                     ? "BPE"
                         : json_is_array(member_get(part, "vocab"))     ? "Unigram"
                         : member_get(part, "max_input_chars_per_word") ? "WordPiece"
                                                                        : "WordLevel";
    return reader_choice(reader, part, "type", types, likely) ? unigram_read(reader, part, options, vocabulary, hash)
                                                              : bpe_read(reader, part, options, vocabulary, hash);
}

/* What a class builds takes the place of the files' own sections. */
static Digest rules_digest(Pool *pool, const Draft *draft, const json_t *root)
{
    Sha256 hash = sha256_begin();
    text_digest(&hash, text_of(sha256_peek(&draft->hash).hex));
    if (draft->rebuilt) {
        text_digest(&hash, text_of(json_format(pool, draft->rebuilt, JSON_SORT_KEYS)));
    } else {
        section_digest(&hash, root, "normalizer");
        section_digest(&hash, root, "pre_tokenizer");
    }
    return sha256_end(&hash);
}

/* Truncation and padding shape batches, not ids, and transformers too drops them. */
static void definition_read(Reader *reader, const json_t *root, Draft *draft, Pipeline *pipeline)
{
    const json_t *used = draft->rebuilt ? draft->rebuilt : root;
    Step model = model_read(reader, section_enter(reader, root, "model"), member_get(draft->rebuilt, "model"),
                            &pipeline->vocabulary, &draft->hash);
    draft->is_bpe = member_get(member_get(root, "model"), "merges") != NULL;
    normalizer_read(reader, section_enter(reader, used, "normalizer"), &draft->normalizer);
    pre_tokenizer_read(reader, section_enter(reader, used, "pre_tokenizer"), &draft->words);
    chain_append(reader, &draft->words, model);
    draft->class_frame = draft->frame = post_processor_read(reader, section_enter(reader, root, "post_processor"));
    pipeline->trim = decoder_read(reader, section_enter(reader, used, "decoder"), &draft->decoder);
    reader->section = NULL;
    draft->added_tokens = member_get(root, "added_tokens") ? reader_list(reader, root, "added_tokens") : NULL;
    pipeline->rules = rules_digest(reader->pool, draft, root);
    section_digest(&draft->hash, root, "normalizer");
    section_digest(&draft->hash, root, "pre_tokenizer");
}

static void added_gather(Reader *reader, const Sources *sources, const Settings *settings, const Draft *draft,
                         size_t spare, Pipeline *pipeline)
{
    const json_t *lists[] = {draft->added_tokens, settings->listed, settings->named};
    size_t most = spare + json_array_size(lists[0]) + json_array_size(lists[1]) + json_array_size(lists[2]);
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
}

static void added_digest(Sha256 *hash, const Added *added, int32_t index)
{
    AddedToken token = added->tokens[index];
    const int32_t facts[] = {token.id,     token.normalized,  token.lstrip,
                             token.rstrip, token.single_word, token.special && added->split_special};
    text_digest(hash, added->contents.texts[index]);
    sha256_add(hash, facts, sizeof facts);
}

/* Checkpoints store the digest, so what enters it must never change. */
static void tokens_digest(Sha256 *hash, const Tokenizer *tokenizer)
{
    const Pipeline *pipeline = tokenizer->pipeline;
    const Added *added = &pipeline->added;
    for (int32_t id = 0; id < pipeline->vocabulary.end; id++)
        text_digest(hash, pipeline->vocabulary.texts[id]);
    for (int32_t i = 0; i < added->contents.count; i++)
        added_digest(hash, added, i);
    const int32_t ids[] = {tokenizer->begin_token, tokenizer->suffix_token, tokenizer->end_token};
    sha256_add(hash, ids, sizeof ids);
}

/* It goes by ids, since files list their added tokens in any order. */
Digest pipeline_meaning(const Tokenizer *tokenizer)
{
    const Pipeline *pipeline = tokenizer->pipeline;
    const Added *added = &pipeline->added;
    Pool pool = {0};
    int32_t *places = POOL_NEW(&pool, int32_t, tokenizer->vocabulary); /* among the added tokens, from 1 */
    for (int32_t i = 0; i < added->contents.count; i++)
        places[added->tokens[i].id] = i + 1;
    Sha256 hash = sha256_begin();
    text_digest(&hash, text_of(pipeline->rules.hex));
    for (int32_t id = 0; id < tokenizer->vocabulary; id++) {
        text_digest(&hash, id < pipeline->vocabulary.end ? pipeline->vocabulary.texts[id] : (Text){0});
        text_digest(&hash, pipeline->spellings[id]);
        sha256_add(&hash, &(bool){places[id] > 0}, 1);
        if (places[id])
            added_digest(&hash, added, places[id] - 1);
    }
    const int32_t rest[] = {tokenizer->begin_token, tokenizer->suffix_token, tokenizer->end_token,
                            (int32_t)pipeline->trim};
    sha256_add(&hash, rest, sizeof rest);
    pool_free(&pool);
    return sha256_end(&hash);
}

/* Names the end token in the files, since transformers would take it from the class of whatever model they come to lie
 * beside. Naming a token that is not yet an added one would make it one, and change ids. */
static void end_token_name(Pool *pool, Sources *sources, const Settings *settings, const Tokenizer *tokenizer)
{
    json_t *end = member_get(tokenizer->special_tokens, "eos_token");
    if (!json_object_get(settings->config, "eos_token") &&
        vocabulary_find(&tokenizer->pipeline->added.contents, string_text(end)) != NO_TOKEN)
        sources_set_setting(pool, sources, "eos_token", json_incref(end));
}

/* The special tokens that the class adds where the files do not. Of its defaults that the vocabulary lacks, a model has
 * rows only for the sentinels after T5's SentencePiece model. */
static json_t *class_tokens(Pool *pool, const Settings *settings, const Draft *draft, const Vocabulary *vocabulary)
{
    enum { USUAL_SENTINELS = 100 };
    json_t *tokens = json_own(pool, json_array());
    const char *role = NULL;
    json_t *text = NULL;
    json_t *roles = class_roles(pool, draft->class, settings);
    json_object_foreach (roles, role, text)
        if (member_get(settings->config, role) || vocabulary_find(vocabulary, string_text(text)) != NO_TOKEN)
            json_array_append(tokens, text);
    for (int32_t id = 0; draft->class && draft->special && id < vocabulary->end; id++)
        if (draft->special[id])
            json_array_append_new(tokens, json_text(vocabulary->texts[id].bytes));
    bool has_sentinels = draft->class == CLASS_T5 && !member_get(settings->config, "extra_ids");
    for (int i = has_sentinels ? USUAL_SENTINELS : 0; i--;) {
        const char *sentinel = pool_format(pool, "<extra_id_%d>", i);
        if (draft->special || vocabulary_find(vocabulary, text_of(sentinel)) != NO_TOKEN)
            json_array_append_new(tokens, json_string(sentinel));
    }
    return tokens;
}

/* It comes after the digest, which checkpoints store, and so has a digest of its own. */
static void class_apply(Reader *reader, const Settings *settings, const Draft *draft, json_t *tokens,
                        Tokenizer *tokenizer)
{
    Pipeline *pipeline = tokenizer->pipeline;
    int32_t added_before = pipeline->added.contents.count;
    size_t index = 0;
    const char *role = NULL;
    json_t *text = NULL;
    json_array_foreach (tokens, index, text)
        if (vocabulary_find(&pipeline->added.contents, string_text(text)) == NO_TOKEN)
            added_read(reader, json_own(reader->pool, json_pack("{s:O,s:b}", "content", text, "special", true)),
                       &pipeline->vocabulary, &pipeline->added);
    json_t *roles = class_roles(reader->pool, draft->class, settings);
    json_object_foreach (roles, role, text)
        role_fill(pipeline, tokenizer->special_tokens, role, pipeline_find(pipeline, string_text(text)));
    const int32_t ids_before[] = {tokenizer->begin_token, tokenizer->suffix_token, tokenizer->end_token};
    Text end = string_text(member_get(tokenizer->special_tokens, "eos_token"));
    tokenizer->end_token = end.size ? pipeline_find(pipeline, end) : NO_TOKEN;
    tokenizer->begin_token = draft->class == CLASS_T5 ? NO_TOKEN : draft->class_frame.before;
    tokenizer->suffix_token = draft->class == CLASS_T5 ? tokenizer->end_token : draft->class_frame.after;

    const int32_t ids[] = {tokenizer->begin_token, tokenizer->suffix_token, tokenizer->end_token};
    tokenizer->encoding = tokenizer->digest;
    if (!draft->rebuilt && pipeline->added.contents.count == added_before && memcmp(ids, ids_before, sizeof ids) == 0)
        return;
    Sha256 hash = sha256_begin();
    text_digest(&hash, text_of(tokenizer->digest.hex));
    text_digest(&hash, text_of(draft->rebuilt ? json_format(reader->pool, draft->rebuilt, JSON_SORT_KEYS) : ""));
    tokens_digest(&hash, tokenizer);
    tokenizer->encoding = sha256_end(&hash);
}

static void pipeline_finish(Reader *reader, const Draft *draft, Tokenizer *tokenizer)
{
    Pipeline *pipeline = tokenizer->pipeline;
    added_chain(reader, &pipeline->added, &draft->normalizer, &pipeline->chain);
    for (int i = 0; i < draft->words.count; i++)
        chain_append(reader, &pipeline->chain, draft->words.steps[i]);
    tokenizer->vocabulary = max_i64(pipeline->vocabulary.end, pipeline->added.next_id);
    spellings_make(reader->pool, draft, pipeline, tokenizer->vocabulary);
    if (max_i64(draft->frame.before, draft->frame.after) >= tokenizer->vocabulary)
        reader_fail(reader, "post_processor adds an id beyond the last, %lld", (long long)tokenizer->vocabulary - 1);
}

/* Returns the tokens that the class will add. */
static json_t *draft_read(Reader *reader, Sources *sources, const Settings *settings, Draft *draft, Pipeline *pipeline)
{
    TokenizerFile file = sources->files.items[0];
    const char *settings_path = reader->path;
    reader->path = sources->path;
    bool is_json = strcmp(file.name, FILE_TOKENIZER) == 0;
    json_t *root = is_json ? reader_parse(reader, file.text, 0) : NULL;
    if (reader->failed)
        return NULL;
    reader->path = settings_path;
    draft->class = class_settle(reader, sources, settings, root);
    draft->rebuilt = is_json ? class_sections(reader, draft->class, settings, root) : NULL;
    reader->path = sources->path;
    if (is_json) {
        definition_read(reader, root, draft, pipeline);
    } else {
        sentencepiece_read(reader, file.text, settings, draft, pipeline);
        pipeline->rules = rules_digest(reader->pool, draft, NULL);
    }
    json_t *tokens = reader->failed ? NULL : class_tokens(reader->pool, settings, draft, &pipeline->vocabulary);
    if (tokens)
        added_gather(reader, sources, settings, draft, json_array_size(tokens), pipeline);
    json_decref(root);
    return tokens;
}

bool pipeline_build(Pool *pool, Sources *sources, Tokenizer *tokenizer, Error *error)
{
    Reader reader = {pool, error};
    Settings settings = settings_read(&reader, sources);
    *tokenizer = (Tokenizer){.chat_template = json_string_value(member_get(settings.templates, TEMPLATE_DEFAULT)),
                             .tool_template = json_string_value(member_get(settings.templates, "tool_use")),
                             .pipeline = POOL_NEW(pool, Pipeline, 1)};
    Draft draft = {.end_token = NO_TOKEN, .hash = sha256_begin()};
    reader.path = path_join(pool, sources->folder, FILE_CONFIG);
    json_t *tokens = draft_read(&reader, sources, &settings, &draft, tokenizer->pipeline);
    if (!reader.failed) {
        roles_settle(&reader, &settings, &draft, tokenizer);
        tokens_digest(&draft.hash, tokenizer);
        end_token_name(pool, sources, &settings, tokenizer);
    }
    tokenizer->digest = sha256_end(&draft.hash);
    tokenizer->files = sources->files;
    if (reader.failed)
        return false;
    class_apply(&reader, &settings, &draft, tokens, tokenizer);
    pipeline_finish(&reader, &draft, tokenizer);
    return !reader.failed;
}
