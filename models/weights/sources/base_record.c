/* Writes the record of a base, finds the base by it, and compares the two. */
#include "models/weights/sources/base_record.h"

#include <stdio.h>
#include <string.h>

#include "core/config/json.h"
#include "models/families/registry.h"
#include "models/weights/sources/digest.h"

typedef struct {
    const char *name, *revision, *sha256, *index_sha256;
    const Node *config;
} BaseRecord;

static const Field record_fields[] = {
    {FIELD("name", FIELD_STRING, offsetof(BaseRecord, name)), .required = true},
    {FIELD("revision", FIELD_STRING, offsetof(BaseRecord, revision))},
    {FIELD("sha256", FIELD_STRING, offsetof(BaseRecord, sha256)), .required = true},
    {FIELD("index_sha256", FIELD_STRING, offsetof(BaseRecord, index_sha256))},
    {FIELD("config", FIELD_NODE, offsetof(BaseRecord, config)), .required = true},
    {0},
};

static bool record_read(const Checkpoint *checkpoint, BaseRecord *record, Error *error)
{
    const Node *node = node_get(checkpoint->manifest, BASE_KEY);
    *record = (BaseRecord){.name = "", .sha256 = ""};
    return node ? fields_read_lenient(node, record_fields, record, error)
                : FAIL_NODE(checkpoint->manifest, error, "needs the key '" BASE_KEY "'");
}

const char *source_index_digest(const ModelSource *source)
{
    return source->container ? source->container->digest.hex
                             : node_get_string(source->checkpoint.manifest, CHECKPOINT_SELF_DIGEST_KEY, NULL);
}

static bool index_is_recorded(const ModelSource *base, const BaseRecord *record)
{
    const char *digest = source_index_digest(base);
    return digest && record->index_sha256 && strcmp(digest, record->index_sha256) == 0;
}

json_t *base_record_write(const ModelSource *base, Digest digest)
{
    return json_pack("{s:o,s:s?,s:s,s:s?,s:o}", "name", json_string_lossy(base->name), "revision", base->revision,
                     "sha256", digest.hex, "index_sha256", source_index_digest(base), "config",
                     json_from_node(base->config));
}

void base_pin_name(Pool *pool, ModelSource *base)
{
    if (base->checkpoint.manifest)
        base->name = path_resolve(pool, base->folder);
}

bool base_record_open(Pool *pool, Log *log, const Checkpoint *checkpoint, ModelSource *base, Error *error)
{
    BaseRecord record;
    if (!record_read(checkpoint, &record, error))
        return false;
    const char *run = path_parent(pool, path_parent(pool, path_resolve(pool, checkpoint->folder)));
    const char *pin = path_join(pool, run, BASE_PIN_FOLDER);
    if (path_exists(pin) && source_open(pool, log, "", pin, NULL, base, &(Error){0}) &&
        index_is_recorded(base, &record)) {
        base->name = record.name;
        return true;
    }
    const char *name = record.revision ? pool_format(pool, "%s@%s", record.name, record.revision) : record.name;
    return source_open(pool, log, "", name, NULL, base, error);
}

bool base_digest(Log *log, const World *world, const ModelSource *base, Digest *digest, Error *error)
{
    ModelSource files = *base;
    files.added_rows = (AddedRows){0};
    if (world_max(world, !base->digest->hex[0]) &&
        !weights_digest(log, world, base->model, files, base->digest, error)) {
        *base->digest = (Digest){0};
        return false;
    }
    *digest = *base->digest;
    return true;
}

bool base_check_unchanged(Log *log, const World *world, const ModelSource *base, Error *error)
{
    /* A container or a checkpoint checks its own digests as it is read. */
    if (!world_max(world, !source_index_digest(base)))
        return true;
    ModelSource again = *base;
    again.digest = &(Digest){0};
    Digest digest;
    return base_digest(log, world, &again, &digest, error) &&
           (strcmp(digest.hex, base->digest->hex) == 0 ||
            FAIL_INPUT(error, "the base %s has changed during the run; restore it, and resume", base->name));
}

/* Returns the first key that makes another model of the base's config than of the recorded one, or NULL. Both are read
 * by this program, so their spelling does not count. */
static const char *config_difference(Pool *pool, const Node *recorded, const Node *found)
{
    Model was, is;
    if (json_equal(json_own(pool, json_from_node(recorded)), json_own(pool, json_from_node(found))))
        return NULL;
    if (!model_from_config(pool, recorded, &was, &(Error){0}) || !model_from_config(pool, found, &is, &(Error){0}))
        return CONFIG_FILE;
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (was.settings, key, value)
        if (!json_equal(value, json_object_get(is.settings, key)))
            return key;
    json_object_foreach (is.settings, key, value)
        if (!json_object_get(was.settings, key))
            return key;
    return NULL;
}

static bool base_differs(const Checkpoint *checkpoint, const BaseRecord *record, const ModelSource *base,
                         const char *what, Error *error)
{
    return FAIL_INPUT(error, "%s is not the base that %s was trained on: its %s; name a copy of %s%s%s as it was then",
                      base->name, checkpoint->folder, what, record->name, record->revision ? "@" : "",
                      record->revision ? record->revision : "");
}

bool base_record_check(Log *log, const World *world, const Checkpoint *checkpoint, const ModelSource *base,
                       Error *error)
{
    Pool pool = {0};
    BaseRecord record;
    bool ok = record_read(checkpoint, &record, error);
    const char *key = ok ? config_difference(&pool, record.config, base->config) : NULL;
    if (key)
        ok = base_differs(checkpoint, &record, base, pool_format(&pool, "%s differs", key), error);
    pool_free(&pool);
    if (!world_all_ok(world, ok, error))
        return false;
    /* These very files have had their digests verified, so their weights need not be read. */
    if (!base->digest->hex[0] && index_is_recorded(base, &record))
        snprintf(base->digest->hex, sizeof base->digest->hex, "%s", record.sha256);
    Digest digest;
    return base_digest(log, world, base, &digest, error) &&
           (strcmp(digest.hex, record.sha256) == 0 || base_differs(checkpoint, &record, base, "weights differ", error));
}
