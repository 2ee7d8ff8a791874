/* Takes each source from its paths to its files, its token cache, its validation split and its packed rows. */
#include "data/sources/load.h"

#include <math.h>
#include <string.h>
#include <sys/resource.h>

#include "core/config/json.h"
#include "core/number.h"
#include "core/text.h"
#include "data/chat/template.h"
#include "data/packing/packed_rows.h"
#include "data/sources/corpus_digest.h"
#include "data/sources/source_files.h"
#include "data/sources/source_objective.h"

typedef struct {
    Pool *pool;
    CacheFolder cache_folder;
    const Tokenizer *tokenizer;
    const Curriculum *curriculum;
    Error *error;
    bool is_seq2seq;
    const Vision *vision;
    Packing packing;
    const Dataset *dataset;
} LoadContext;

bool dataset_load_template(Pool *pool, const Dataset *dataset, Tokenizer *tokenizer, Error *error)
{
    if (!dataset->chat_template)
        return true;
    bool is_path = dataset_template_is_path(dataset);
    const char *builtin = chat_template_builtin(dataset->chat_template);
    Text text = {(char *)(builtin ? builtin : dataset->chat_template)};
    const ChatTemplate *compiled = NULL;
    if ((is_path && !text_read(pool, dataset->chat_template, DOCUMENT_MAX_BYTES, &text, error)) ||
        !chat_template_compile(pool, text.bytes, is_path ? dataset->chat_template : "the template", &compiled, error)) {
        node_prefix_path(node_get(dataset->node, "chat_template"), error);
        return false;
    }
    tokenizer_set_chat_template(pool, tokenizer, text.bytes);
    return true;
}

static bool empty_source_report(const LoadContext *context, const Node *paths, InputFiles files,
                                const TokenCache *cache)
{
    const char *dropped = "";
    for (int result = RECORD_EMPTY + 1; result < FILTER_RESULT_COUNT; result++)
        if (cache->result_counts[result])
            dropped = pool_format(context->pool, "%s%s%s %s", dropped, dropped[0] ? ", " : "",
                                  filter_result_names[result], number_format_count(cache->result_counts[result]).text);
    if (dropped[0])
        return FAIL_NODE(paths, context->error, "has no record left to use (%s)", dropped);
    return FAIL_NODE(paths, context->error, "holds no text: %s is empty", files.count ? files.items[0].name : "it");
}

/* A record may lack a column such as `input`, so a misspelt name shows only once all have been read. */
static bool columns_check(const ColumnMapping *columns, const TokenCache *cache, Error *error)
{
    uint32_t missing = column_mapping_bits(columns, NULL) & ~(uint32_t)cache->columns_seen;
    if (!missing || !cache->result_counts[RECORD_KEPT])
        return true;
    int column = __builtin_ctz(missing);
    return FAIL_INPUT(error, "no record has '%s'; correct the source's columns.%s, or remove it",
                      columns->names[column], column_fields[column].key);
}

static bool files_load(const LoadContext *context, const DataSource *source, const Node *paths, InputFiles files,
                       Corpus *corpus)
{
    Error *error = context->error;
    bool is_validation = corpus == &source->validation;
    Preparation preparation = {
        .cache_folder = &context->cache_folder,
        .name = source->name,
        .read_options = &source->read_options,
        .tokenizer = context->tokenizer,
        .files = files,
        .is_seq2seq = context->is_seq2seq,
        .vision = context->vision,
        .part_sizes = context->dataset->part_sizes,
    };
    if (source->read_options.filters.deduplicate && !is_validation) {
        preparation.validation = source->validation.token_cache;
        preparation.validation_version = source->validation.cache_entry.version;
    }
    /* Validation records are few, and may all lack a column. */
    if (!corpus_open(context->pool, &preparation, context->packing == PACKING_NONE, corpus, error) ||
        (!is_validation && !columns_check(&source->read_options.columns, corpus->token_cache, error))) {
        node_prefix_path(paths, error);
        return false;
    }
    if (!corpus->token_count)
        return empty_source_report(context, paths, files, corpus->token_cache);
    int64_t skipped = corpus->token_cache->result_counts[RECORD_BAD];
    if (skipped)
        log_notice(context->cache_folder.log, "%s: skipped %s bad record%s", node_path(context->pool, paths),
                   number_format_count(skipped).text, skipped == 1 ? "" : "s");
    return true;
}

static bool validation_split_off(const LoadContext *context, DataSource *source)
{
    Corpus all = source->train;
    Error *error = context->error;
    if (!world_all_ok(context->cache_folder.world,
                      corpus_split(&source->train, source->validation_fraction, &source->validation, error), error))
        return false;
    bool whole = all.records.count > 0;
    return source->validation.token_count >= (whole ? 1 : 2) ||
           FAIL_NODE(source->path->parent, error,
                     "has only %lld %s, too few to hold out a share of %g; add more or drop validation",
                     (long long)(whole ? all.records.count : all.token_count), whole ? corpus_kind(&all) : "tokens",
                     source->validation_fraction);
}

static bool corpus_pack(const LoadContext *context, const DataSource *source, Corpus *corpus, RowShape shape)
{
    PackingRules rules = {context->packing == PACKING_NONE || source_objective(source) != OBJECTIVE_SFT,
                          source->overlong == OVERLONG_TRUNCATE};
    return !corpus->records.count || packed_rows_find(corpus, shape) ||
           packed_rows_open(context->pool, &context->cache_folder, corpus, shape, rules, context->error);
}

/* Packs each split for the curriculum stages that read it. */
static bool source_pack(const LoadContext *context, DataSource *source, int index)
{
    for (int i = 0; i < context->curriculum->count; i++) {
        const CurriculumStage *stage = &context->curriculum->stages[i];
        RowShape shape = stage_row_shape(stage);
        if (stage_uses_source(stage, context->dataset, index) && !corpus_pack(context, source, &source->train, shape))
            return false;
        if (stage_validates_on_source(stage, context->dataset, index) &&
            !corpus_pack(context, source, &source->validation, shape))
            return false;
    }
    return true;
}

static bool corpus_is_large(const Dataset *dataset, const Corpus *corpus)
{
    return corpus->token_count > dataset->digest_sizes.serial_tokens && corpus->parts && !dataset->vision;
}

/* Whether the record has a digest that may be this large split's. With another count, no kind of digest would match. */
static bool record_has_split(const Dataset *dataset, const json_t *record, const char *key, const Corpus *corpus)
{
    return corpus_is_large(dataset, corpus) && json_integer_value(json_object_get(record, key)) == corpus->token_count;
}

/* Large splits are hashed in chunks, unless the run knows them by one SHA-256, as those of earlier releases do. */
static bool source_digest(const LoadContext *context, DataSource *source)
{
    const Dataset *dataset = context->dataset;
    const json_t *record = json_object_get(json_object_get(dataset->recorded, "sources"), source->name);
    bool stays_serial = !json_is_true(json_object_get(record, "chunked")) &&
                        (record_has_split(dataset, record, "tokens", &source->train) ||
                         record_has_split(dataset, record, "validation_tokens", &source->validation));
    world_broadcast(context->cache_folder.world, 0, &stays_serial, sizeof stays_serial);
    source->train.is_chunked = !stays_serial && corpus_is_large(dataset, &source->train);
    source->validation.is_chunked = !stays_serial && corpus_is_large(dataset, &source->validation);
    ChunkRules rules = {context->packing != PACKING_CONCAT, context->tokenizer->eos_token_id,
                        dataset->digest_sizes.chunk_tokens};
    return corpus_digest(&context->cache_folder, &source->train, rules, context->error) &&
           corpus_digest(&context->cache_folder, &source->validation, rules, context->error);
}

/* Lists a source's files, and decides what they are read for. */
static bool source_open(const LoadContext *context, DataSource *source)
{
    const World *world = context->cache_folder.world;
    Error *error = context->error;
    if (context->is_seq2seq && source->read_options.field)
        return FAIL_NODE(node_get(source->path->parent, "field"), error,
                         "makes documents, and this model trains on records with a prompt and a completion; remove it");
    bool is_decided = false;
    if (!source_objective_from_recipe(context->dataset, context->curriculum, source, &is_decided, error) ||
        !source_files_load(context->pool, &context->cache_folder, context->dataset, source, error) ||
        (!is_decided && !source_objective_from_records(context->pool, &context->cache_folder, context->tokenizer,
                                                       context->curriculum, source, error)))
        return false;
    source->file_count = (int)world_max(world, source->files.count + source->validation_files.count);
    source->has_records = world_max(world, source->files.any_records);
    return source_objective_apply(context->dataset, context->curriculum, source, error);
}

static bool source_load(const LoadContext *context, DataSource *source, int index)
{
    /* The validation records come first, so that `deduplicate` can keep them out of training. */
    if (source->validation_path &&
        !files_load(context, source, source->validation_path, source->validation_files, &source->validation))
        return false;
    if (!files_load(context, source, source->path, source->files, &source->train))
        return false;
    if (source->validation_fraction != 0.0 && !validation_split_off(context, source))
        return false;
    return source_digest(context, source) && source_pack(context, source, index);
}

/* Ranks that differ in anything but paths would not take the same steps below, or not give the same tokens. */
static bool ranks_check_same_settings(const LoadContext *context, const Dataset *dataset)
{
    Pool pool = {0};
    Sha256 hash = sha256_init();
    sha256_update(&hash, &context->tokenizer->encoding_digest, sizeof(Digest));
    sha256_update(&hash, &dataset->chat_digest, sizeof(Digest));
    sha256_update(&hash, &dataset->packing, sizeof dataset->packing);
    const char *vision =
        dataset->vision ? json_format(&pool, json_own(&pool, vision_identity(dataset->vision)), 0) : "";
    sha256_update(&hash, vision, (int64_t)strlen(vision));
    for (int i = 0; i < dataset->names.count; i++) {
        const DataSource *source = &dataset->sources[i];
        const char *options = json_format(&pool, json_own(&pool, read_options_write(&source->read_options)), 0);
        sha256_update(&hash, options, (int64_t)strlen(options));
        sha256_update(&hash, &source->overlong, sizeof source->overlong);
        sha256_update(&hash, &(double){source->validation_path ? 1.0 : source->validation_fraction}, sizeof(double));
        for (int j = 0; j < context->curriculum->count; j++) {
            const CurriculumStage *stage = &context->curriculum->stages[j];
            const int64_t settings[] = {stage->sequence_length,
                                        stage->encoder_length,
                                        !stage->mixture,
                                        stage->mixture && stage->mixture[i] > 0.0,
                                        stage->objective.kind,
                                        stage->objective.max_tokens,
                                        stage->objective.reward.command != NULL,
                                        stage->objective.reward.match};
            sha256_update(&hash, settings, sizeof settings);
        }
    }
    pool_free(&pool);
    Digest own = sha256_final(&hash);
    Digest first = own;
    world_broadcast(context->cache_folder.world, 0, &first, sizeof first);
    bool same = strcmp(first.hex, own.hex) == 0 ||
                FAIL_NODE(dataset->node, context->error,
                          "or the tokenizer differs from what rank 0 read; every host needs the same files");
    return world_all_ok(context->cache_folder.world, same, context->error);
}

/* Every cache stays open, and there may be more of them than the usual limit of 1,024. */
static void open_file_limit_raise(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static const char *cache_folder_choose(Pool *pool, const Dataset *dataset)
{
    if (dataset->is_for_evaluation)
        return NULL;
    return dataset->cache ? dataset->cache : cache_folder_default_path(pool);
}

bool dataset_load(Pool *pool, Log *log, const World *world, const Tokenizer *tokenizer, const Curriculum *curriculum,
                  Dataset *dataset, Error *error)
{
    LoadContext context = {
        .pool = pool,
        .cache_folder = {world, log, cache_folder_choose(pool, dataset)},
        .tokenizer = tokenizer,
        .curriculum = curriculum,
        .error = error,
        .is_seq2seq = encoder_reads_prompts(&dataset->encoder),
        .vision = dataset->vision,
        .packing = dataset->packing,
        .dataset = dataset,
    };
    dataset->end_token = tokenizer->eos_token_id;
    dataset->chat_digest = tokenizer_chat_digest(tokenizer);
    open_file_limit_raise();
    bool ok = ranks_check_same_settings(&context, dataset);
    /* Rank 0 may read for hours between two messages. It still notices another rank that stalls. */
    World timed = *world;
    if (world->rank != 0)
        world_set_timeout(&timed, log->program, INFINITY);
    for (int i = 0; ok && i < dataset->names.count; i++)
        ok = source_open(&context, &dataset->sources[i]);
    ok = ok && stages_check_sources(dataset, curriculum, error);
    for (int i = 0; ok && i < dataset->names.count; i++)
        ok = source_load(&context, &dataset->sources[i], i);
    world_set_timeout(&timed, log->program, world->timeout);
    dataset->loaded = ok;
    return ok;
}
