#include "models/weights/companions.h"

#include <string.h>

#include "core/json.h"
#include "core/text.h"
#include "models/weights/generation.h"
#include "models/weights/processors.h"
#include "models/weights/run_folder.h"

static bool tokenizer_adopt(Pool *pool, const char *name, TokenizerUse use, Companions *companions, Error *error)
{
    Tokenizer *tokenizer = &companions->tokenizer;
    *companions = (Companions){.generation = json_own(pool, json_object())};
    companions->has_tokenizer = tokenizer_open_for(pool, name, use, tokenizer, error);
    if (!companions->has_tokenizer)
        return false;
    if (tokenizer->begin_token >= 0)
        json_object_set_new(companions->generation, "bos_token_id", json_integer(tokenizer->begin_token));
    generation_add_end(companions->generation, tokenizer->end_token);
    return true;
}

/* Of the byte tokenizer's files, a checkpoint holds only the template. */
static bool bytes_adopt(Pool *pool, const char *folder, TokenizerUse use, Companions *companions, Error *error)
{
    const char *path = path_join(pool, folder, FILE_TEMPLATE);
    Text template = {0};
    if (!tokenizer_adopt(pool, TOKENIZER_BYTES, use, companions, error) ||
        (!path_is_absent(path) && !text_read(pool, path, DOCUMENT_MOST_BYTES, &template, error)))
        return false;
    if (template.bytes)
        tokenizer_set_chat_template(pool, &companions->tokenizer, template.bytes);
    return true;
}

/* `model_type` is that of the model that they will serve, or NULL for the source's own. */
static bool companions_read(Pool *pool, const ModelSource *source, const char *model_type, bool wanted,
                            Companions *companions, Error *error)
{
    const Node *manifest = source->checkpoint.manifest;
    const Node *own_type = node_get(source->config, "model_type");
    TokenizerUse use = {model_type || !own_type ? model_type : own_type->text, manifest || source->container};
    const char *folder = source->folder[0] ? source->folder : ".";
    *companions = (Companions){.generation = json_own(pool, json_object())};
    if (source_reads_bytes(source) && !bytes_adopt(pool, folder, use, companions, error))
        return false;
    if (!companions->has_tokenizer && tokenizer_lies_in(folder) &&
        !tokenizer_adopt(pool, folder, use, companions, error) && wanted)
        return false;
    if (!generation_read(pool, source, &companions->generation, error))
        return false;
    /* Training ends each document with it, whatever else the model's settings list. */
    if (companions->has_tokenizer)
        generation_add_end(companions->generation, companions->tokenizer.end_token);
    /* A run that trained on conversations records its template's digest, but may not list what ended their turns. */
    if (companions->has_tokenizer && node_get(node_get(manifest, "data"), "chat_sha256"))
        generation_add_turn_ends(pool, companions->generation, &companions->tokenizer);
    return true;
}

bool companions_open(Pool *pool, const ModelSource *source, bool wanted, Companions *companions, Error *error)
{
    return companions_read(pool, source, NULL, wanted, companions, error);
}

bool companions_of_tokenizer_for(Pool *pool, Log *log, TokenizerName wanted, Companions *companions,
                                 const char **pinned, Error *error)
{
    TokenizerUse use = {wanted.model_type};
    ModelSource source;
    *pinned = wanted.name;
    if (strcmp(wanted.name, TOKENIZER_BYTES) == 0)
        return tokenizer_adopt(pool, wanted.name, use, companions, error);
    if (!source_locate(pool, log, wanted.base, wanted.name, &source, error)) {
        error_prefix(error, "there is no tokenizer '%s': ", wanted.name);
        return false;
    }
    *pinned = source_pinned_name(pool, &source);
    use.is_settled = container_lies_in(source.folder);
    if (container_lies_in(source.path) && !container_open(pool, source.path, &(Container){0}, error))
        return false;
    if (!path_is_folder(source.path) || !run_holds_checkpoints(source.path))
        return tokenizer_adopt(pool, source.path, use, companions, error);
    return source_open(pool, log, wanted.base, wanted.name, NULL, &source, error) &&
           companions_read(pool, &source, wanted.model_type, true, companions, error) &&
           (companions->has_tokenizer || FAIL_INPUT(error, "%s holds no tokenizer", source.folder));
}

bool companions_of_tokenizer(Pool *pool, Log *log, const char *base, const char *name, Companions *companions,
                             const char **pinned, Error *error)
{
    return companions_of_tokenizer_for(pool, log, (TokenizerName){base, name}, companions, pinned, error);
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
    const char *template = companions->tokenizer.chat_template;
    if (template)
        POOL_APPEND(pool, files.items, files.count, ((Asset){FILE_TEMPLATE, text_of(template)}));
    if (json_object_size(companions->generation) > 1 ||
        !json_is_integer(json_object_get(companions->generation, END_KEY)))
        assets_add_json(pool, &files, GENERATION_FILE, companions->generation);
    return files;
}
