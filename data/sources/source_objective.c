/* Decides each source's objective, and checks that the sources and the stages fit each other. */
#include "data/sources/source_objective.h"

#include "core/text.h"
#include "data/cache/note_file.h"
#include "data/formats/json_record.h"
#include "data/formats/rows.h"
#include "data/records/forms.h"
#include "data/records/record_splitter.h"

enum { MAX_RECORDS_TRIED = 100, MAX_SOURCES_SHOWN = 5 };

static bool curriculum_has(const Curriculum *curriculum, ObjectiveKind objective)
{
    for (int i = 0; i < curriculum->count; i++)
        if (curriculum->stages[i].objective.kind == objective)
            return true;
    return false;
}

bool source_objective_from_recipe(const Dataset *dataset, const Curriculum *curriculum, DataSource *source,
                                  bool *is_decided, Error *error)
{
    const CurriculumStage *named = NULL;
    ObjectiveKind first = curriculum->count ? curriculum->stages[0].objective.kind : OBJECTIVE_SFT;
    bool is_only = true;
    for (int i = 0; i < curriculum->count; i++) {
        const CurriculumStage *stage = &curriculum->stages[i];
        is_only &= stage->objective.kind == first;
        if (!stage->mixture || stage->mixture[source - dataset->sources] == 0.0)
            continue;
        if (named && named->objective.kind != stage->objective.kind)
            return FAIL_NODE(stage->mixture_node, error,
                             "gives the source '%s' to %s, but the stage '%s' reads it for %s. A source serves one "
                             "objective, so add another under data.sources with the same path",
                             source->name, objective_names[stage->objective.kind], named->name,
                             objective_names[named->objective.kind]);
        named = stage;
    }
    *is_decided = named || is_only;
    source->read_options.objective = named ? named->objective.kind : first;
    /* Until the records decide, a file may show its format by any column, as it may for GRPO. */
    if (!*is_decided)
        source->read_options.objective = OBJECTIVE_GRPO;
    return true;
}

static bool record_decides(Pool *pool, const ReadOptions *options, const Record *record, ObjectiveKind *objective)
{
    json_t *object = NULL;
    if (record->result != RECORD_KEPT ||
        !json_record_parse(pool, row_text_trim(record_payload(record)), &object, &(Error){0}))
        return false;
    FormSettings settings = {.columns = &options->columns, .is_csv = record->is_csv};
    return record_shows_objective(pool, settings, column_mapping_apply(pool, &options->columns, object), objective);
}

/* Leaves `*objective` alone if no record shows one, so that reading them for it says what they lack. */
static bool records_try(const DataSource *source, const Tokenizer *tokenizer, ObjectiveKind *objective, Error *error)
{
    Pool pool = {0};
    RecordSplitter *splitter = record_splitter_create(&pool, source->files, &source->read_options, tokenizer);
    Buffer records = {0};
    bool ok = true;
    for (int i = 0; ok && i < MAX_RECORDS_TRIED; i++) {
        records.size = 0;
        ok = record_splitter_fill(splitter, &records, 1, error);
        const Record *record = record_buffer_first(&records);
        Pool scratch = {0};
        ObjectiveKind shown = OBJECTIVE_SFT;
        bool decides = record && (!record->is_json || record_decides(&scratch, &source->read_options, record, &shown));
        pool_free(&scratch);
        if (decides)
            *objective = shown;
        if (decides || !record)
            break;
    }
    free(records.bytes);
    pool_free(&pool);
    return ok;
}

/* Rank 0's part. A note keeps the answer for the day when the files are gone. */
static bool files_show_objective(Pool *pool, const CacheFolder *folder, const Tokenizer *tokenizer,
                                 const DataSource *source, ObjectiveKind *objective, Error *error)
{
    InputFiles files = source->files;
    if (source->read_options.field || !files.any_records || files.items[0].format == FORMAT_MEGATRON) {
        *objective = OBJECTIVE_SFT;
        return true;
    }
    json_t *subject = json_pack("[s,o]", input_files_digest(files).hex, read_options_write(&source->read_options));
    const char *note = note_file_path(pool, folder->path, json_format(pool, json_own(pool, subject), JSON_SORT_KEYS));
    Text noted;
    if (!note_file_read(pool, note, &noted))
        noted = text_of("");
    for (ObjectiveKind kind = 0; files.are_gone && kind < OBJECTIVE_KIND_COUNT; kind++)
        if (text_equal(noted, text_of(objective_names[kind]))) {
            *objective = kind;
            return true;
        }
    if (files.are_gone)
        return FAIL_INPUT(error, "is gone, so its records cannot show which objective they are for; name the source in "
                                 "the mixture of a stage");
    if (!records_try(source, tokenizer, objective, error))
        return false;
    if (!text_equal(noted, text_of(objective_names[*objective])))
        note_file_write(note, files.permissions, text_of(objective_names[*objective]));
    return true;
}

bool source_objective_from_records(Pool *pool, const CacheFolder *folder, const Tokenizer *tokenizer,
                                   const Curriculum *curriculum, DataSource *source, Error *error)
{
    ObjectiveKind objective = curriculum->stages[0].objective.kind;
    bool ok = folder->world->rank != 0 || files_show_objective(pool, folder, tokenizer, source, &objective, error);
    if (!ok)
        node_prefix_path(source->path, error);
    if (!world_all_ok(folder->world, ok, error))
        return false;
    world_broadcast(folder->world, 0, &objective, sizeof objective);
    source->read_options.objective = objective;
    source->files.columns = read_options_columns(pool, &source->read_options);
    source->validation_files.columns = source->files.columns;
    return curriculum_has(curriculum, objective) ||
           FAIL_NODE(source->path->parent, error,
                     "has records for %s, which no stage has as its objective; remove the source, or name it in the "
                     "mixture of the stage that is to read it",
                     objective_names[objective]);
}

static bool settings_check(const DataSource *source, Error *error)
{
    static const struct {
        ColumnId column;
        ObjectiveKind objective;
    } own_columns[] = {
        {COLUMN_CHOSEN, OBJECTIVE_DPO}, {COLUMN_REJECTED, OBJECTIVE_DPO}, {COLUMN_ANSWER, OBJECTIVE_GRPO}};
    const Node *node = source->path->parent;
    const ReadOptions *options = &source->read_options;
    const char *name = objective_names[options->objective];
    for (int i = 0; i < COUNT_OF(own_columns); i++) {
        const char *given = options->columns.names[own_columns[i].column];
        if (given && given[0] && options->objective != own_columns[i].objective)
            return FAIL_NODE(node_get(node, "columns"), error,
                             "names %s, which only %s reads, and this source is read for %s; remove that name, or give "
                             "the source's stage that objective",
                             column_fields[own_columns[i].column].key, objective_names[own_columns[i].objective], name);
    }
    if (options->objective != OBJECTIVE_SFT && options->field)
        return FAIL_NODE(node_get(node, "field"), error,
                         "makes documents, which %s cannot use; name the prompt's key with columns: {prompt: %s}", name,
                         options->field);
    return options->objective != OBJECTIVE_GRPO || source->overlong != OVERLONG_TRUNCATE ||
           FAIL_NODE(
               node_get(node, "overlong"), error,
               "cannot be truncate for grpo, since a prompt that is cut no longer asks what is rewarded; use drop");
}

bool source_objective_apply(const Dataset *dataset, const Curriculum *curriculum, DataSource *source, Error *error)
{
    int index = (int)(source - dataset->sources);
    source->read_options.reward_matches = 0;
    for (int i = 0; i < curriculum->count; i++) {
        const CurriculumStage *stage = &curriculum->stages[i];
        if (stage->objective.kind == OBJECTIVE_GRPO && !stage->objective.reward.command &&
            stage_uses_source(stage, dataset, index))
            source->read_options.reward_matches |= 1 << stage->objective.reward.match;
    }
    return settings_check(source, error);
}

static bool no_source_report(const Dataset *dataset, const CurriculumStage *stage, Error *error)
{
    Pool pool = {0};
    const char *uses = "";
    for (int i = 0; i < min_i64(dataset->names.count, MAX_SOURCES_SHOWN); i++)
        uses = pool_format(&pool, "%s%s'%s' is read for %s", uses, i ? ", " : "", dataset->names.items[i],
                           objective_names[source_objective(&dataset->sources[i])]);
    node_error(stage->node, error,
               "has no source for its objective, %s: %s%s. Add one, which may have the same path as another, and name "
               "it in this stage's mixture",
               objective_names[stage->objective.kind], uses,
               dataset->names.count > MAX_SOURCES_SHOWN ? ", and so on" : "");
    pool_free(&pool);
    return false;
}

bool stages_check_sources(const Dataset *dataset, const Curriculum *curriculum, Error *error)
{
    for (int i = 0; i < curriculum->count; i++) {
        bool any = false;
        for (int source = 0; source < dataset->names.count; source++)
            any |= stage_uses_source(&curriculum->stages[i], dataset, source);
        if (!any)
            return no_source_report(dataset, &curriculum->stages[i], error);
    }
    return true;
}
