#include "models/lock/lock_file.h"

#include "core/config/fields.h"
#include "core/config/json.h"

typedef struct {
    int64_t version;
    LockSubject subject;
} Heading;

static const Field version_field = {FIELD("format_version", FIELD_INTEGER, offsetof(Heading, version)), .min = 1,
                                    .max = 1e18};
static const Field subject_field = {FIELD("subject", FIELD_CHOICE, offsetof(Heading, subject)),
                                    .choices = lock_subject_names};

enum { BUILD = 1 << LOCK_OF_BUILD, MODEL = 1 << LOCK_OF_MODEL, RUN = 1 << LOCK_OF_RUN, ANY = BUILD | MODEL | RUN };

/* A lock that has lost a part would pass whatever that part had drifted to. */
static const struct {
    const char *key;
    int subjects;
    bool is_map;
} parts[] = {
    {"source", ANY, true},        {"compiler", ANY, true},          {"libraries", ANY, true},
    {"gpu_libraries", ANY, true}, {"operator_versions", ANY, true}, {"config", MODEL | RUN, true},
    {"tokenizer", MODEL | RUN},   {"generation", MODEL, true},      {"weights", MODEL, true},
    {"data", RUN, true},          {"starting_weights", RUN},
};

static bool lock_validate(const char *path, const Node *root, Error *error)
{
    Heading heading = {0};
    const Node *version = node_get(root, version_field.key);
    const Node *subject = node_get(root, subject_field.key);
    if (version && !field_read(version, &version_field, &heading, error))
        return false;
    if (heading.version > LOCK_FORMAT_VERSION)
        return FAIL_INPUT(error, "%s has format_version %lld, and this MINX reads locks up to %d; use a newer MINX",
                          path, (long long)heading.version, LOCK_FORMAT_VERSION);
    if (!version || !subject)
        return FAIL_INPUT(error, "%s is not a lock; give a run's " LOCK_FILE ", or one from minx-audit lock", path);
    if (!field_read(subject, &subject_field, &heading, error))
        return false;
    for (int i = 0; i < COUNT_OF(parts); i++) {
        const Node *part = node_find(root, parts[i].key);
        if (parts[i].subjects & 1 << heading.subject && !part)
            return FAIL_INPUT(error, "%s lacks the key '%s'; restore it, or make a new lock", path, parts[i].key);
        if (part && parts[i].is_map && part->kind != NODE_MAP)
            return FAIL_NODE(part, error, "must be a map of keys");
    }
    return true;
}

bool lock_read(Pool *pool, const char *path, json_t **lock, Error *error)
{
    Node *root = NULL;
    path = path_is_folder(path) ? path_join(pool, path, LOCK_FILE) : path;
    if (!json_read(pool, path, &root, error) || !lock_validate(path, root, error))
        return false;
    *lock = json_own(pool, json_from_node(root));
    return true;
}
