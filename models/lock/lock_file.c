/* Checks a lock file's version and sections before anything is compared with it. */
#include "models/lock/lock_file.h"

#include "core/config/fields.h"
#include "core/config/json.h"

typedef struct {
    int64_t version;
    LockSubject subject;
} LockHeader;

static const Field version_field = {FIELD("format_version", FIELD_INTEGER, offsetof(LockHeader, version)), .min = 1,
                                    .max = 1e18};
static const Field subject_field = {FIELD("subject", FIELD_CHOICE, offsetof(LockHeader, subject)),
                                    .choices = lock_subject_names};

enum { BUILD = 1 << LOCK_OF_BUILD, MODEL = 1 << LOCK_OF_MODEL, RUN = 1 << LOCK_OF_RUN, ANY = BUILD | MODEL | RUN };

/* The sections that each subject requires. A lock that had lost one would pass any drift in it. */
static const struct {
    const char *key;
    int subjects; /* a bit for each LockSubject */
    bool is_map;
} sections[] = {
    {"source", ANY, true},        {"compiler", ANY, true},          {"libraries", ANY, true},
    {"gpu_libraries", ANY, true}, {"operator_versions", ANY, true}, {"config", MODEL | RUN, true},
    {"tokenizer", MODEL | RUN},   {"generation", MODEL, true},      {"weights", MODEL, true},
    {"data", RUN, true},          {"starting_weights", RUN},
};

static bool lock_validate(const char *path, const Node *root, Error *error)
{
    LockHeader header = {0};
    const Node *version = node_get(root, version_field.key);
    const Node *subject = node_get(root, subject_field.key);
    if (version && !field_read(version, &version_field, &header, error))
        return false;
    if (header.version > LOCK_FORMAT_VERSION)
        return FAIL_INPUT(error, "%s has format_version %lld, and this MINX reads locks up to %d; use a newer MINX",
                          path, (long long)header.version, LOCK_FORMAT_VERSION);
    if (!version || !subject)
        return FAIL_INPUT(error, "%s is not a lock; give a run's " LOCK_FILE ", or one from minx-audit lock", path);
    if (!field_read(subject, &subject_field, &header, error))
        return false;
    for (int i = 0; i < COUNT_OF(sections); i++) {
        const Node *section = node_find(root, sections[i].key);
        bool is_required = sections[i].subjects & (1 << header.subject);
        if (is_required && !section)
            return FAIL_INPUT(error, "%s lacks the key '%s'; restore it, or make a new lock", path, sections[i].key);
        if (section && sections[i].is_map && section->kind != NODE_MAP)
            return FAIL_NODE(section, error, "must be a map of keys");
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
