#include "data/dataset.h"

#include <stdlib.h>
#include <string.h>

#include "core/json.h"
#include "core/number.h"
#include "data/paths.h"

enum { MOST_SOURCES = 1000 };

static const char *const packing_names[] = {"concat", "documents", NULL};

static const Field dataset_fields[] = {
    {"packing", FIELD_CHOICE, offsetof(Dataset, packing), .fallback = "concat", .choices = packing_names},
    {"sources", FIELD_NODE, offsetof(Dataset, sources_node), .required = true},
    {0},
};

static const Field source_fields[] = {
    {"path", FIELD_NODE, offsetof(Source, path), .required = true},
    {"validation", FIELD_NODE, offsetof(Source, validation)},
    {0},
};

static bool source_read(const Node *node, Source *source, Error *error)
{
    source->name = node->key;
    if (!fields_read(node, source_fields, source, error))
        return false;
    const Node *validation = source->validation;
    if (!validation || validation->kind != NODE_SCALAR || !number_parse_real(validation->text, &source->held_out_share))
        return true;
    source->validation = NULL;
    return (source->held_out_share >= 0.0 && source->held_out_share < 1.0) ||
           FAIL_NODE(validation, error, "must be a path, or a share from 0 to below 1 such as 0.1, not %s",
                     validation->text);
}

static int sources_compare(const void *a, const void *b)
{
    return strcmp(((const Source *)a)->name, ((const Source *)b)->name);
}

bool dataset_read(Pool *pool, const Node *node, Dataset *dataset, Error *error)
{
    *dataset = (Dataset){0};
    if (!fields_read(node, dataset_fields, dataset, error))
        return false;
    const Node *sources = dataset->sources_node;
    if (sources->kind != NODE_MAP || sources->count == 0 || sources->count > MOST_SOURCES)
        return FAIL_NODE(sources, error, "must name 1 to %d sources, as in {plays: {path: input.txt}}", MOST_SOURCES);
    dataset->sources = POOL_NEW(pool, Source, sources->count);
    for (int i = 0; i < sources->count; i++)
        if (!source_read(sources->children[i], &dataset->sources[i], error))
            return false;
    qsort(dataset->sources, (size_t)sources->count, sizeof(Source), sources_compare);
    for (int i = 0; i < sources->count; i++)
        POOL_APPEND(pool, dataset->names.items, dataset->names.count, dataset->sources[i].name);
    return true;
}

static bool files_load(Pool *pool, const Node *paths, Names files, const Tokenizer *tokenizer, int64_t *room,
                       Corpus *corpus, Error *error)
{
    ASSERT(files.count > 0 && files.items);
    if (!corpus_read(pool, files, tokenizer, room, corpus, error)) {
        node_blame(paths, error);
        return false;
    }
    return corpus->count > 0 || FAIL_NODE(paths, error, "holds no text: %s is empty", files.items[0]);
}

static bool source_load(Pool *pool, Source *source, const Tokenizer *tokenizer, int64_t *room, Error *error)
{
    Names files;
    Names held_out = {0};
    if (!paths_expand(pool, source->path, &files, error) ||
        (source->validation && !paths_expand(pool, source->validation, &held_out, error)))
        return false;
    files = paths_without(pool, files, held_out);
    source->file_count = files.count + held_out.count;
    if (!files.count)
        return FAIL_NODE(source->path, error,
                         "holds only validation files; give validation a share such as 0.1 to split them");
    if (!files_load(pool, source->path, files, tokenizer, room, &source->training, error) ||
        (source->validation &&
         !files_load(pool, source->validation, held_out, tokenizer, room, &source->held_out, error)))
        return false;
    if (source->held_out_share > 0.0) {
        int64_t held = (int64_t)((double)source->training.count * source->held_out_share);
        if (held < 2)
            return FAIL_NODE(source->path->parent, error,
                             "has only %lld tokens, too few to hold out a share of %g; add text or drop validation",
                             (long long)source->training.count, source->held_out_share);
        source->training.count -= held;
        source->held_out = (Corpus){source->training.tokens + source->training.count, held};
    }
    source->training_digest = corpus_digest(source->training);
    source->held_out_digest = corpus_digest(source->held_out);
    return true;
}

bool dataset_load(Pool *pool, Dataset *dataset, const Tokenizer *tokenizer, int64_t room, Error *error)
{
    dataset->end_token = tokenizer->end_token;
    for (int i = 0; i < dataset->names.count; i++)
        if (!source_load(pool, &dataset->sources[i], tokenizer, &room, error))
            return false;
    return true;
}

int dataset_find(const Dataset *dataset, const char *name)
{
    const Source *found = bsearch(&(Source){.name = name}, dataset->sources, (size_t)dataset->names.count,
                                  sizeof(Source), sources_compare);
    return found ? (int)(found - dataset->sources) : -1;
}

int64_t dataset_bytes(const Dataset *dataset)
{
    int64_t tokens = 0;
    for (int i = 0; i < dataset->names.count; i++)
        tokens += dataset->sources[i].training.count + dataset->sources[i].held_out.count;
    return tokens * (int64_t)sizeof(int32_t);
}

static json_t *source_write(const Source *source)
{
    json_t *validation = source->validation ? paths_write(source->validation) : json_real(source->held_out_share);
    return json_pack("{s:o,s:o}", "path", paths_write(source->path), "validation", validation);
}

static json_t *source_identity(const Source *source)
{
    return json_pack("{s:I,s:s,s:I,s:s}", "tokens", (json_int_t)source->training.count, "sha256",
                     source->training_digest.hex, "validation_tokens", (json_int_t)source->held_out.count,
                     "validation_sha256", source->held_out_digest.hex);
}

static json_t *dataset_describe(const Dataset *dataset, json_t *(*describe)(const Source *source))
{
    json_t *sources = json_object();
    for (int i = 0; i < dataset->names.count; i++)
        json_object_set_new(sources, dataset->names.items[i], describe(&dataset->sources[i]));
    json_t *object = fields_write(dataset_fields, dataset);
    json_object_set_new(object, "sources", sources);
    return object;
}

json_t *dataset_write(const Dataset *dataset)
{
    return dataset_describe(dataset, source_write);
}

json_t *dataset_identity(const Dataset *dataset)
{
    return dataset_describe(dataset, source_identity);
}
