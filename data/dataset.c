/* Reads a recipe's `data` section, and describes a dataset for checkpoints and reports. */
#include "data/dataset.h"

#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "core/number.h"
#include "data/chat/template.h"
#include "data/files/paths.h"
#include "data/files/selection.h"
#include "data/packing/packed_rows.h"

enum { MAX_SOURCES = 1000 };

static const char *const packing_names[] = {"concat", "documents", "none", NULL};
static const char *const overlong_names[] = {"auto", "drop", "truncate", NULL};

static const Field dataset_fields[] = {
    {FIELD("packing", FIELD_CHOICE, offsetof(Dataset, packing)), .default_value = "concat", .choices = packing_names},
    {FIELD("sources", FIELD_NODE, offsetof(Dataset, sources_node)), .required = true},
    {FIELD("cache", FIELD_STRING, offsetof(Dataset, cache))},
    {FIELD("from_cache", FIELD_BOOLEAN, offsetof(Dataset, from_cache))},
    {FIELD("chat_template", FIELD_STRING, offsetof(Dataset, chat_template))},
    {0},
};

static const Field path_fields[] = {
    {FIELD("path", FIELD_NODE, offsetof(DataSource, path)), .required = true},
    {FIELD("validation", FIELD_NODE, offsetof(DataSource, validation_path))},
    {FIELD("overlong", FIELD_CHOICE, offsetof(DataSource, overlong)), .choices = overlong_names},
    {0},
};

/* Joins `path_fields` and the read options into one table. */
static Field *source_fields(Pool *pool)
{
    Field *fields = NULL;
    int count = 0;
    for (const Field *field = path_fields; field->key; field++)
        POOL_APPEND(pool, fields, count, *field);
    for (const Field *field = read_options_fields; field->key; field++) {
        POOL_APPEND(pool, fields, count, *field);
        fields[count - 1].offset += offsetof(DataSource, read_options);
    }
    POOL_APPEND(pool, fields, count, (Field){0});
    return fields;
}

static bool source_read(Pool *pool, const Node *node, DataSource *source, Error *error)
{
    ReadOptions *options = &source->read_options;
    source->name = node->key;
    if (!fields_read(node, source_fields(pool), source, error) ||
        !filters_read(pool, options->filters_node, &options->filters, error))
        return false;
    const Node *validation = source->validation_path;
    bool is_fraction = validation && validation->kind == NODE_SCALAR &&
                       number_parse_real(validation->text, &source->validation_fraction);
    if (!is_fraction)
        return true;
    source->validation_path = NULL;
    return (source->validation_fraction >= 0.0 && source->validation_fraction < 1.0) ||
           FAIL_NODE(validation, error, "must be a path, or a share from 0 to below 1 such as 0.1, not %s",
                     validation->text);
}

static int sources_compare(const void *a, const void *b)
{
    return strcmp(((const DataSource *)a)->name, ((const DataSource *)b)->name);
}

static bool path_read(Pool *pool, const Node *node, const char **path, Error *error)
{
    *path = path_absolute(pool, path_expand_user(pool, node->folder, node->text));
    return node->text[0] || FAIL_NODE(node, error, "must not be empty");
}

bool dataset_template_is_path(const Dataset *dataset)
{
    return dataset->chat_template && !strstr(dataset->chat_template, "{{") && !strstr(dataset->chat_template, "{%") &&
           !chat_template_builtin(dataset->chat_template);
}

bool dataset_read(Pool *pool, const Node *node, Dataset *dataset, Error *error)
{
    *dataset = (Dataset){.part_sizes = DEFAULT_PART_SIZES, .digest_sizes = DEFAULT_DIGEST_SIZES, .node = node};
    if (!fields_read(node, dataset_fields, dataset, error) ||
        (dataset->cache && !path_read(pool, node_get(node, "cache"), &dataset->cache, error)) ||
        (dataset_template_is_path(dataset) &&
         !path_read(pool, node_get(node, "chat_template"), &dataset->chat_template, error)))
        return false;
    const Node *sources = dataset->sources_node;
    if (sources->kind != NODE_MAP || sources->count == 0 || sources->count > MAX_SOURCES)
        return FAIL_NODE(sources, error, "must name 1 to %d sources, as in {plays: {path: input.txt}}", MAX_SOURCES);
    dataset->sources = POOL_NEW(pool, DataSource, sources->count);
    for (int i = 0; i < sources->count; i++)
        if (!source_read(pool, sources->children[i], &dataset->sources[i], error))
            return false;
    qsort(dataset->sources, (size_t)sources->count, sizeof(DataSource), sources_compare);
    for (int i = 0; i < sources->count; i++)
        POOL_APPEND(pool, dataset->names.items, dataset->names.count, dataset->sources[i].name);
    return true;
}

int dataset_find_source(const Dataset *dataset, const char *name)
{
    const DataSource *found = bsearch(&(DataSource){.name = name}, dataset->sources, (size_t)dataset->names.count,
                                      sizeof(DataSource), sources_compare);
    return found ? (int)(found - dataset->sources) : -1;
}

bool stage_uses_source(const CurriculumStage *stage, const Dataset *dataset, int source)
{
    return stage->mixture ? stage->mixture[source] > 0.0
                          : source_objective(&dataset->sources[source]) == stage->objective.kind;
}

bool stage_validates_on_source(const CurriculumStage *stage, const Dataset *dataset, int source)
{
    return stage->objective.kind == OBJECTIVE_GRPO
               ? stage_uses_source(stage, dataset, source)
               : source_objective(&dataset->sources[source]) == stage->objective.kind;
}

bool source_has_conversations(const DataSource *source)
{
    return token_cache_has_conversations(source->train.token_cache) ||
           token_cache_has_conversations(source->validation.token_cache);
}

bool dataset_has_conversations(const Dataset *dataset)
{
    bool any = !dataset->loaded;
    for (int i = 0; i < dataset->names.count; i++)
        any |= source_has_conversations(&dataset->sources[i]);
    return any;
}

bool dataset_has_chats(const Dataset *dataset)
{
    bool any = !dataset->loaded;
    for (int i = 0; i < dataset->names.count; i++)
        any |= token_cache_has_chats(dataset->sources[i].train.token_cache);
    return any;
}

const char *source_files_describe(Pool *pool, const DataSource *source, bool is_validation)
{
    InputFiles files = is_validation ? source->validation_files : source->files;
    const TokenCache *cache = (is_validation ? source->validation : source->train).token_cache;
    const char *forms = "";
    for (int form = 0; form < FORM_COUNT; form++)
        if (cache->form_counts[form])
            forms = pool_format(pool, "%s%s %s %s record%s", forms, forms[0] ? "," : ";",
                                number_format_count(cache->form_counts[form]).text, form_names[form],
                                cache->form_counts[form] == 1 ? "" : "s");
    return pool_format(pool, "%s%s", input_files_describe(pool, files), files.any_records ? forms : "");
}

json_t *source_files_write(const DataSource *source, bool is_validation)
{
    const TokenCache *cache = (is_validation ? source->validation : source->train).token_cache;
    json_t *forms = json_object();
    for (int form = 0; form < FORM_COUNT; form++)
        if (cache->form_counts[form])
            json_object_set_new(forms, form_names[form], json_integer(cache->form_counts[form]));
    json_t *object = input_files_write(is_validation ? source->validation_files : source->files);
    json_object_set_new(object, "forms", forms);
    return object;
}

double source_trained_fraction(const Dataset *dataset, const DataSource *source)
{
    const TokenCache *cache = source->train.token_cache;
    int64_t tokens = column_size(cache->tokens);
    /* Nothing predicts the first token of a document that cannot see the one before. */
    int64_t first_tokens = dataset->packing == PACKING_CONCAT ? 0 : column_size(cache->record_ends);
    int64_t trained = token_cache_has_conversations(cache) ? cache->trained_tokens : tokens - first_tokens;
    return (double)trained / (double)tokens;
}

int64_t dataset_bytes(const Dataset *dataset)
{
    int64_t tables = 0;
    for (int i = 0; i < dataset->names.count; i++) {
        const DataSource *source = &dataset->sources[i];
        tables += corpus_table_count(&source->train) +
                  (source->validation_path ? corpus_table_count(&source->validation) : 0);
        tables += corpus_packing_count(&source->train) + corpus_packing_count(&source->validation);
    }
    return tables * TABLE_MEMORY;
}

static json_t *source_write(const DataSource *source)
{
    json_t *validation =
        source->validation_path ? paths_write(source->validation_path) : json_real(source->validation_fraction);
    json_t *object = json_pack("{s:o,s:o,s:s}", "path", paths_write(source->path), "validation", validation, "overlong",
                               overlong_names[source->overlong]);
    json_object_update_new(object, read_options_write(&source->read_options));
    return object;
}

static json_t *source_identity(const DataSource *source)
{
    bool is_chunked = source->train.is_chunked || source->validation.is_chunked;
    return json_pack("{s:I,s:s,s:I,s:s,s:o*,s:s*}", "tokens", (json_int_t)source->train.token_count, "sha256",
                     source->train.digest.hex, "validation_tokens", (json_int_t)source->validation.token_count,
                     "validation_sha256", source->validation.digest.hex, "chunked", is_chunked ? json_true() : NULL,
                     "overlong", source->overlong == OVERLONG_TRUNCATE ? overlong_names[source->overlong] : NULL);
}

static json_t *source_manifest(const DataSource *source)
{
    json_t *object = source_identity(source);
    json_object_set_new(object, "version", json_string(source->train.cache_entry.version.hex));
    if (source->validation_path)
        json_object_set_new(object, "validation_version", json_string(source->validation.cache_entry.version.hex));
    return object;
}

static json_t *dataset_describe(const Dataset *dataset, json_t *(*describe)(const DataSource *source))
{
    json_t *sources = json_object();
    for (int i = 0; i < dataset->names.count; i++)
        json_object_set_new(sources, dataset->names.items[i], describe(&dataset->sources[i]));
    return json_pack("{s:s,s:o}", "packing", packing_names[dataset->packing], "sources", sources);
}

json_t *dataset_write(const Dataset *dataset)
{
    json_t *object = fields_to_json(dataset_fields, dataset);
    if (!dataset->from_cache)
        json_object_del(object, "from_cache");
    json_object_update_new(object, dataset_describe(dataset, source_write));
    return object;
}

json_t *dataset_identity(const Dataset *dataset)
{
    return dataset_describe(dataset, source_identity);
}

json_t *dataset_manifest(const Dataset *dataset)
{
    json_t *object = dataset_describe(dataset, source_manifest);
    json_object_set_new(object, "rules", json_integer(PREPARATION_VERSION));
    if (dataset_has_conversations(dataset))
        json_object_set_new(object, "chat_sha256", json_string(dataset->chat_digest.hex));
    return object;
}

const char *dataset_changed_key(Pool *pool, const Dataset *dataset, const char *name, const Dataset *before,
                                const Node *manifest)
{
    const DataSource *source = &dataset->sources[dataset_find_source(dataset, name)];
    const char *key = read_options_difference(pool, &source->read_options,
                                              &before->sources[dataset_find_source(before, name)].read_options);
    if (key)
        return pool_format(pool, "data.sources.%s.%s", name, key);
    const Node *chat = node_get(manifest, "chat_sha256");
    bool other_template = chat && chat->text && strcmp(chat->text, dataset->chat_digest.hex) != 0;
    return other_template && token_cache_has_conversations(source->train.token_cache) ? "data.chat_template" : NULL;
}
