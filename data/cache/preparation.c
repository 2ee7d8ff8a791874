/* A cache's key covers all that decides its tokens. Stored caches are found by it, so its fields must stay. */
#include "data/cache/preparation.h"

#include "core/config/json.h"
#include "data/files/image_files.h"

static json_t *key_create(const Preparation *preparation, InputFiles files)
{
    json_t *key = json_pack("{s:i,s:s,s:s,s:o}", "rules", PREPARATION_VERSION, "content", input_files_digest(files).hex,
                            "tokenizer", preparation->tokenizer->encoding_digest.hex, "reading",
                            read_options_write(preparation->read_options));
    json_object_del(json_object_get(key, "reading"), "format"); /* `content` covers each file's format */
    json_object_set_new(key, "format_version", json_integer(TABLE_FORMAT_VERSION));
    json_object_set_new(key, "block_bytes", json_integer(TABLE_BLOCK_BYTES));
    if (preparation->is_seq2seq)
        json_object_set_new(key, "pairs", json_true());
    else if (files.any_records && !preparation->read_options->field)
        json_object_set_new(key, "chat", json_string(tokenizer_chat_digest(preparation->tokenizer).hex));
    const ReadOptions *options = preparation->read_options;
    if (options->objective != OBJECTIVE_SFT)
        json_object_set_new(key, "objective",
                            json_pack("[s,i]", objective_names[options->objective], options->reward_matches));
    if (preparation->vision)
        json_object_set_new(
            key, "images",
            json_pack("[o,s]", vision_identity(preparation->vision), image_files_label_digest(files).hex));
    return key;
}

/* Takes the key over. */
static Digest key_hash(json_t *key)
{
    Pool pool = {0};
    Text text = text_of(json_format(&pool, json_own(&pool, key), JSON_COMPACT | JSON_SORT_KEYS));
    Digest digest = sha256_of(text.bytes, text.size);
    pool_free(&pool);
    return digest;
}

Digest preparation_version(const Preparation *preparation)
{
    json_t *key = key_create(preparation, preparation->files);
    if (preparation->validation)
        json_object_set_new(key, "held_out", json_string(preparation->validation_version.hex));
    return key_hash(key);
}

Digest preparation_files_version(const Preparation *preparation, InputFiles files, RecordKind kind)
{
    json_t *key = key_create(preparation, files);
    if (preparation->read_options->filters.deduplicate)
        json_object_set_new(key, "keeps_duplicates", json_true());
    if (kind != KIND_ANY)
        json_object_set_new(key, "conversations", json_boolean(kind == KIND_CONVERSATIONS));
    return key_hash(key);
}

Permissions preparation_permissions(const Preparation *preparation, Range files)
{
    InputFiles all = preparation->files;
    if (all.are_gone || all.permissions.level == READABLE_BY_ALL)
        return all.permissions;
    return input_files_permissions(input_files_slice(all, files), preparation->cache_folder->path);
}
