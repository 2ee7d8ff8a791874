#include "models/weights/companions.h"

#include <string.h>

#include "core/fields.h"
#include "core/json.h"
#include "models/weights/processors.h"
#include "models/weights/run_folder.h"

#define GENERATION_FILE "generation_config.json"
#define END_KEY "eos_token_id"

static bool ids_hold(const json_t *ids, int32_t id)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (ids_hold(json_array_get(ids, i), id))
            return true;
    return json_is_integer(ids) && json_integer_value(ids) == id;
}

bool companions_end_on(const Companions *companions, int32_t id)
{
    return ids_hold(json_object_get(companions->generation, END_KEY), id);
}

/* Training ends each document with it, whatever else the model's settings list. */
static void end_token_include(Companions *companions)
{
    int32_t end = companions->tokenizer.end_token;
    json_t *ids = json_object_get(companions->generation, END_KEY);
    if (!companions->has_tokenizer || end < 0 || ids_hold(ids, end))
        return;
    if (json_is_array(ids))
        json_array_append_new(ids, json_integer(end));
    else
        json_object_set_new(companions->generation, END_KEY,
                            json_is_integer(ids) ? json_pack("[O,i]", ids, end) : json_integer(end));
}

static bool tokenizer_adopt(Pool *pool, const char *name, Companions *companions, Error *error)
{
    *companions = (Companions){.generation = json_own(pool, json_object())};
    companions->has_tokenizer = tokenizer_open(pool, name, &companions->tokenizer, error);
    if (companions->has_tokenizer && companions->tokenizer.begin_token >= 0)
        json_object_set_new(companions->generation, "bos_token_id", json_integer(companions->tokenizer.begin_token));
    end_token_include(companions);
    return companions->has_tokenizer;
}

/* One id or a list, as integers however they were spelt. */
static bool end_tokens_read(const Node *node, json_t *generation, Error *error)
{
    static const Field id = {END_KEY, FIELD_INTEGER, .least = -1, .most = INT32_MAX};
    bool is_list = node->kind == NODE_LIST;
    json_t *list = json_array();
    json_object_set_new(generation, END_KEY, list);
    for (int i = 0; i < (is_list ? node->count : 1); i++) {
        int64_t value = 0;
        if (!field_read(is_list ? node->children[i] : node, &id, &value, error))
            return false;
        json_array_append_new(list, json_integer(value));
    }
    if (!is_list)
        json_object_set(generation, END_KEY, json_array_get(list, 0));
    return true;
}

/* As in transformers, the config's end tokens count where the generation config has none. */
static bool generation_read(Pool *pool, const ModelSource *source, Companions *companions, Error *error)
{
    const char *path = path_join(pool, source->folder, GENERATION_FILE);
    Node *root = NULL;
    if (!path_is_absent(path) && !json_read(pool, path, &root, error))
        return false;
    if (root && root->kind != NODE_MAP)
        return FAIL_INPUT(error, "%s must hold an object", path);
    const Node *ids = node_get(root, END_KEY) ? node_get(root, END_KEY) : node_get(source->config, END_KEY);
    companions->generation = root ? json_own(pool, json_from_node(root)) : companions->generation;
    if (ids && !end_tokens_read(ids, companions->generation, error))
        return false;
    end_token_include(companions);
    return true;
}

const char *manifest_tokenizer(const Node *manifest)
{
    const Node *recorded = node_find(manifest, "tokenizer");
    return !recorded ? TOKENIZER_BYTES : recorded->kind == NODE_SCALAR ? recorded->text : NULL;
}

bool companions_open(Pool *pool, const ModelSource *source, bool wanted, Companions *companions, Error *error)
{
    const Node *manifest = source->checkpoint.manifest;
    const char *recorded = manifest ? manifest_tokenizer(manifest) : NULL;
    if (recorded && strcmp(recorded, TOKENIZER_BYTES) == 0)
        return tokenizer_adopt(pool, TOKENIZER_BYTES, companions, error);
    *companions = (Companions){.generation = json_own(pool, json_object())};
    const char *folder = source->folder[0] ? source->folder : ".";
    if (manifest && !checkpoint_verify_assets(&source->checkpoint, error))
        return false;
    if (tokenizer_lies_in(folder) && !tokenizer_adopt(pool, folder, companions, error) && wanted)
        return false;
    return generation_read(pool, source, companions, error);
}

bool companions_of_tokenizer(Pool *pool, Log *log, const char *base, const char *name, Companions *companions,
                             const char **pinned, Error *error)
{
    ModelSource source;
    *pinned = name;
    if (strcmp(name, TOKENIZER_BYTES) == 0)
        return tokenizer_adopt(pool, name, companions, error);
    if (!source_locate(pool, log, base, name, &source, error)) {
        error_prefix(error, "there is no tokenizer '%s': ", name);
        return false;
    }
    *pinned = source_pinned_name(pool, &source);
    if (!path_is_folder(source.path) || !run_holds_checkpoints(source.path))
        return tokenizer_adopt(pool, source.path, companions, error);
    return source_open(pool, log, base, name, NULL, &source, error) &&
           companions_open(pool, &source, true, companions, error) &&
           (companions->has_tokenizer || FAIL_INPUT(error, "%s holds no tokenizer", source.folder));
}

const char *companions_identity(const Companions *companions)
{
    const Tokenizer *tokenizer = &companions->tokenizer;
    return !companions->has_tokenizer ? NULL : tokenizer_is_bytes(tokenizer) ? TOKENIZER_BYTES : tokenizer->digest.hex;
}

void assets_add_json(Pool *pool, Assets *files, const char *name, const json_t *content)
{
    char *text = pool_format(pool, "%s\n", json_format(pool, content, JSON_INDENT(2) | JSON_SORT_KEYS));
    POOL_APPEND(pool, files->items, files->count, ((Asset){name, {text, (int64_t)strlen(text)}}));
}

Assets companions_files(Pool *pool, const Companions *companions)
{
    Assets files = {0};
    processor_files(pool, companions, &files);
    if (vision_classifies(companions->vision))
        return files;
    for (int i = 0; companions->has_tokenizer && i < companions->tokenizer.files.count; i++) {
        TokenizerFile file = companions->tokenizer.files.items[i];
        POOL_APPEND(pool, files.items, files.count, ((Asset){file.name, file.text}));
    }
    assets_add_json(pool, &files, GENERATION_FILE, companions->generation);
    return files;
}

Assets companions_assets(Pool *pool, const Companions *companions)
{
    if (!companions->has_tokenizer || !tokenizer_is_bytes(&companions->tokenizer))
        return companions_files(pool, companions);
    Assets files = {0};
    processor_files(pool, companions, &files);
    return files;
}
