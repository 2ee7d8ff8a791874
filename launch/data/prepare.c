/* minx-data prepare: builds the token caches of a recipe, and reports on each source. */
#include "core/config/json.h"
#include "core/number.h"
#include "data/packing/packed_rows.h"
#include "launch/data/batch_view.h"
#include "launch/data/commands.h"
#include "models/training/checkpoint/start_point.h"
#include "models/training/logging/progress_logger.h"

/* Megatron's files are read in place, and have a folder only for their packed rows. */
static bool corpus_has_cache(const Corpus *corpus)
{
    return !corpus->sample.hex[0] || corpus->packings;
}

static json_t *token_cache_describe(const DataSource *source, bool is_validation)
{
    const Corpus *corpus = is_validation ? &source->validation : &source->train;
    const TokenCache *cache = corpus->token_cache;
    json_t *records = json_object();
    for (int result = 0; result < FILTER_RESULT_COUNT; result++)
        json_object_set_new(records, filter_result_names[result], json_integer(cache->result_counts[result]));
    bool conversations = token_cache_has_conversations(cache) && !vision_is_classifier(cache->images.vision) &&
                         source_objective(source) != OBJECTIVE_GRPO;
    json_t *folder = corpus_has_cache(corpus) ? json_string_lossy(corpus->cache_entry.folder) : json_null();
    json_t *object =
        json_pack("{s:s,s:o,s:s,s:o,s:I,s:o}", "version", corpus->cache_entry.version.hex, "cache", folder, "kind",
                  corpus_kind(corpus), "records", records, "characters", (json_int_t)cache->characters,
                  "counted_tokens", conversations ? json_integer(cache->trained_tokens) : json_null());
    json_object_update_new(object, source_files_write(source, is_validation));
    return object;
}

static json_t *packings_describe(const Corpus *corpus)
{
    json_t *list = json_array();
    for (const PackedRows *packed = corpus->packings; packed; packed = packed->next) {
        RowShape shape = packed->shape;
        json_array_insert_new(
            list, 0,
            json_pack("{s:I,s:o*,s:o*,s:I,s:I,s:I,s:I}", "sequence_length", (json_int_t)shape.sequence_length,
                      "max_tokens", shape.max_tokens ? json_integer(shape.max_tokens) : NULL, "encoder_length",
                      shape.encoder_length ? json_integer(shape.encoder_length) : NULL, "rows",
                      (json_int_t)packed->rows, "tokens", (json_int_t)packed->tokens, "overlong",
                      (json_int_t)packed->dropped + packed->truncated, "truncated", (json_int_t)packed->truncated));
    }
    return list;
}

/* A cache of prompts counts the bytes of their records among its tokens, so only its packings know theirs. */
static json_t *token_count_describe(const DataSource *source, const Corpus *corpus)
{
    return source_objective(source) == OBJECTIVE_GRPO ? json_null() : json_integer(corpus->token_count);
}

static json_t *source_describe(const DataSource *source)
{
    json_t *object = token_cache_describe(source, false);
    json_object_update_new(
        object,
        json_pack("{s:s,s:i,s:o,s:o,s:o,s:o,s:o}", "objective", objective_names[source_objective(source)], "files",
                  source->file_count, "tokens", token_count_describe(source, &source->train), "validation_tokens",
                  token_count_describe(source, &source->validation), "packing", packings_describe(&source->train),
                  "validation_packing", packings_describe(&source->validation), "validation",
                  source->validation_path ? token_cache_describe(source, true) : json_null()));
    return object;
}

static void line_print(const Session *session, const char *label, const char *text)
{
    session_print(session, "  %-11s", label);
    view_print_text(session, text);
    session_print(session, "\n");
}

static void records_print(const Session *session, const char *label, const Corpus *corpus)
{
    const TokenCache *cache = corpus->token_cache;
    session_print(session, "  %-11s%s %s", label, number_format_count(cache->result_counts[RECORD_KEPT]).text,
                  corpus_kind(corpus));
    for (int result = RECORD_KEPT + 1; result < FILTER_RESULT_COUNT; result++)
        if (cache->result_counts[result])
            session_print(session, ", %s %s", filter_result_names[result],
                          number_format_count(cache->result_counts[result]).text);
    session_print(session, "\n");
    if (corpus_has_cache(corpus))
        line_print(session, "cache", corpus->cache_entry.folder);
}

static void tokens_print(const Session *session, const Dataset *dataset, const DataSource *source)
{
    const Vision *vision = source->train.token_cache->images.vision;
    bool classifies = vision_is_classifier(vision);
    session_print(session, "  %-11s%s to train on, %s held out\n", throughput_unit(vision),
                  number_format_count(source->train.token_count).text,
                  number_format_count(source->validation.token_count).text);
    if (!classifies)
        session_print(session, "  %-11s%.3g%% of the tokens\n", "counted",
                      100.0 * source_trained_fraction(dataset, source));
    for (const PackedRows *packed = source->train.packings; packed && !classifies; packed = packed->next) {
        int64_t length = packed->shape.sequence_length + (vision ? 0 : packed->shape.encoder_length);
        session_print(session, "  %-11s%s rows of %s, %.1f%% full; %s overlong\n", "packing",
                      number_format_count(packed->rows).text, number_format_count(length).text,
                      100.0 * (double)packed->tokens / (double)(packed->rows * length),
                      number_format_count(packed->dropped + packed->truncated).text);
    }
}

static void pairs_or_prompts_print(const Session *session, const DataSource *source)
{
    const char *kind = corpus_kind(&source->train);
    session_print(session, "  %-11s%s to train on with %s, %s held out\n", kind,
                  number_format_count(source->train.records.count).text, objective_names[source_objective(source)],
                  number_format_count(source->validation.records.count).text);
    for (const PackedRows *packed = source->train.packings; packed; packed = packed->next) {
        RowShape shape = packed->shape;
        int64_t sequences = packed->rows * (source_objective(source) == OBJECTIVE_DPO ? 2 : 1);
        session_print(session, "  %-11s%s %s within %s tokens, %.1f on average; %s overlong\n", "lengths",
                      number_format_count(packed->rows).text, kind,
                      number_format_count(shape.sequence_length - shape.max_tokens).text,
                      (double)packed->tokens / (double)sequences,
                      number_format_count(packed->dropped + packed->truncated).text);
    }
}

static void source_print(const Session *session, const Dataset *dataset, const DataSource *source)
{
    view_print_text(session, source->name);
    session_print(session, "\n  %-11s%s\n", "files", number_format_count(source->file_count).text);
    line_print(session, "reads", source_files_describe(session->pool, source, false));
    records_print(session, "records", &source->train);
    if (source->validation_path) {
        line_print(session, "holds out", source_files_describe(session->pool, source, true));
        records_print(session, "validation", &source->validation);
    }
    if (source_objective(source) == OBJECTIVE_SFT)
        tokens_print(session, dataset, source);
    else
        pairs_or_prompts_print(session, source);
}

bool command_prepare(const Session *session, const DataSettings *settings, Error *error)
{
    TrainJob job;
    if (!job_load(session->pool, session->log, session->world, settings->input, settings->overrides, &job, error) ||
        !start_point_check_dropped_records(session->world, session->log, &job, error))
        return false;
    const Dataset *dataset = &job.recipe.data;
    json_t *sources = json_own(session->pool, json_object());
    for (const DataSource *source = dataset->sources; source < dataset->sources + dataset->names.count; source++) {
        json_object_set_new(sources, source->name, source_describe(source));
        if (!session->json)
            source_print(session, dataset, source);
    }
    if (session->json)
        session_print_json(session,
                           json_pack("{s:s,s:O}", "curriculum_hash", job.curriculum_hash.hex, "sources", sources));
    return true;
}
