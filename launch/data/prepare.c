#include "core/json.h"
#include "core/number.h"
#include "data/pack.h"
#include "launch/data/commands.h"
#include "launch/data/view.h"
#include "models/training/reporter.h"
#include "models/training/start.h"

static json_t *store_describe(const Source *source, bool held_out)
{
    const Corpus *corpus = held_out ? &source->held_out : &source->training;
    const Store *store = corpus->store;
    json_t *records = json_object();
    for (int fate = 0; fate < FATES; fate++)
        json_object_set_new(records, fate_names[fate], json_integer(store->fates[fate]));
    bool conversations = store_holds_conversations(store) && !vision_classifies(store->gallery.vision);
    json_t *object = json_pack("{s:s,s:o,s:s,s:o,s:I,s:o}", "version", corpus->cache.version.hex, "cache",
                               json_text(corpus->cache.folder), "kind", corpus_kind(corpus), "records", records,
                               "characters", (json_int_t)store->characters, "counted_tokens",
                               conversations ? json_integer(store->counted_tokens) : json_null());
    json_object_update_new(object, source_reading_write(source, held_out));
    return object;
}

static json_t *packs_describe(const Corpus *corpus)
{
    json_t *list = json_array();
    for (const Pack *pack = corpus->packs; pack; pack = pack->next) {
        PackShape shape = pack->shape;
        json_array_insert_new(
            list, 0,
            json_pack("{s:I,s:o*,s:I,s:I,s:I,s:I}", "sequence_length", (json_int_t)shape.length, "encoder_length",
                      shape.encoder_length ? json_integer(shape.encoder_length) : NULL, "rows", (json_int_t)pack->rows,
                      "tokens", (json_int_t)pack->tokens, "overlong", (json_int_t)pack->dropped + pack->truncated,
                      "truncated", (json_int_t)pack->truncated));
    }
    return list;
}

static json_t *source_describe(const Source *source)
{
    json_t *object = store_describe(source, false);
    json_object_update_new(object,
                           json_pack("{s:i,s:I,s:I,s:o,s:o,s:o}", "files", source->file_count, "tokens",
                                     (json_int_t)source->training.count, "validation_tokens",
                                     (json_int_t)source->held_out.count, "packing", packs_describe(&source->training),
                                     "validation_packing", packs_describe(&source->held_out), "validation",
                                     source->validation ? store_describe(source, true) : json_null()));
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
    const Store *store = corpus->store;
    session_print(session, "  %-11s%s %s", label, number_as_count(store->fates[FATE_KEPT]).text, corpus_kind(corpus));
    for (int fate = FATE_KEPT + 1; fate < FATES; fate++)
        if (store->fates[fate])
            session_print(session, ", %s %s", fate_names[fate], number_as_count(store->fates[fate]).text);
    session_print(session, "\n");
    line_print(session, "cache", corpus->cache.folder);
}

static void source_print(const Session *session, const Dataset *dataset, const Source *source)
{
    const Vision *vision = source->training.store->gallery.vision;
    bool classifies = vision_classifies(vision);
    view_print_text(session, source->name);
    session_print(session, "\n  %-11s%s\n", "files", number_as_count(source->file_count).text);
    line_print(session, "reads", source_reading_text(session->pool, source, false));
    records_print(session, "records", &source->training);
    if (source->validation) {
        line_print(session, "holds out", source_reading_text(session->pool, source, true));
        records_print(session, "validation", &source->held_out);
    }
    session_print(session, "  %-11s%s to train on, %s held out\n", counted_unit(vision),
                  number_as_count(source->training.count).text, number_as_count(source->held_out.count).text);
    if (!classifies)
        session_print(session, "  %-11s%.3g%% of the tokens\n", "counted",
                      100.0 * source_counted_share(dataset, source));
    for (const Pack *pack = source->training.packs; pack && !classifies; pack = pack->next) {
        int64_t length = pack->shape.length + (vision ? 0 : pack->shape.encoder_length);
        session_print(session, "  %-11s%s rows of %s, %.1f%% full; %s overlong\n", "packing",
                      number_as_count(pack->rows).text, number_as_count(length).text,
                      100.0 * (double)pack->tokens / (double)(pack->rows * length),
                      number_as_count(pack->dropped + pack->truncated).text);
    }
}

bool prepare(const Session *session, const DataSettings *settings, Error *error)
{
    Job job;
    if (!job_load(session->pool, session->log, session->world, settings->subject, settings->overrides, &job, error) ||
        !start_check_attrition(session->world, session->log, &job, error))
        return false;
    const Dataset *dataset = &job.recipe.data;
    json_t *sources = json_own(session->pool, json_object());
    for (const Source *source = dataset->sources; source < dataset->sources + dataset->names.count; source++) {
        json_object_set_new(sources, source->name, source_describe(source));
        if (!session->json)
            source_print(session, dataset, source);
    }
    if (session->json)
        session_print_json(session,
                           json_pack("{s:s,s:O}", "curriculum_hash", job.curriculum_hash.hex, "sources", sources));
    return true;
}
