/* Reads and writes the small files of huggingface_hub's cache: refs, lists of files and marks of absence. */
#include "models/weights/hub/cache.h"

#include <unistd.h>

#include "core/text.h"
#include "models/weights/hub/settings.h"

enum { MAX_PATH_BYTES = 255, RECORD_MAX_BYTES = 256 * MIB };

bool hub_is_hex(const char *text, size_t digits)
{
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool hub_is_digest(const char *text)
{
    return hub_is_hex(text, SHA1_DIGITS) || hub_is_hex(text, SHA256_DIGITS);
}

bool hub_is_safe_path(const char *path)
{
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\\')
            return false;
    /* No component may be empty, or consist of dots. */
    const char *component = path;
    while (true) {
        size_t length = strcspn(component, "/");
        if (strspn(component, ".") == length)
            return false;
        if (!component[length])
            return strlen(path) <= MAX_PATH_BYTES;
        component += length + 1;
    }
}

static const char *entry_path(const HubCache *cache, const char *folder, const char *name)
{
    return pool_format(cache->pool, "%s/%s/%s", cache->folder, folder, name);
}

static const char *entry_read(const HubCache *cache, const char *folder, const char *name)
{
    Text text;
    bool found = text_read(cache->pool, entry_path(cache, folder, name), RECORD_MAX_BYTES, &text, &(Error){0});
    return found ? text.bytes : "";
}

static void entry_write(const HubCache *cache, const char *folder, const char *name, const char *text)
{
    const char *path = entry_path(cache, folder, name);
    Error ignored;
    if (!path_exists(path) || strcmp(entry_read(cache, folder, name), text) != 0)
        (void)!(folder_create(path_parent(cache->pool, path), &ignored) &&
                file_write_atomic(path, text, (int64_t)strlen(text), &ignored));
}

const char *hub_cache_record(const HubCache *cache, const char *name)
{
    return entry_read(cache, ".minx", name);
}

void hub_cache_set_record(const HubCache *cache, const char *name, const char *text)
{
    entry_write(cache, ".minx", name, text);
}

static const char *file_list_name(const HubCache *cache)
{
    return pool_format(cache->pool, "%s.json", cache->commit);
}

static json_t *file_list_parse(Pool *pool, const char *text)
{
    json_t *root = json_loads(text, 0, NULL);
    json_t *files = root ? json_object_get(json_own(pool, root), "files") : NULL;
    return json_object_size(files) && json_integer_value(json_object_get(root, "format_version")) == 1 ? files : NULL;
}

static json_t *file_list_read(const HubCache *cache)
{
    json_t *own = file_list_parse(cache->pool, hub_cache_record(cache, file_list_name(cache)));
    return own ? own : file_list_parse(cache->pool, entry_read(cache, "trees", file_list_name(cache)));
}

HubCache hub_cache_open(Pool *pool, const char *name, const char *revision)
{
    const char *root = hub_cache_root(pool);
    const char *slash = strchr(name, '/');
    const char *entry = slash ? pool_format(pool, "models--%.*s--%s", (int)(slash - name), name, slash + 1)
                              : pool_format(pool, "models--%s", name);
    HubCache cache = {pool, path_join(pool, root, entry), pool_format(pool, "%s/.locks/%s", root, entry)};
    const char *commit = hub_is_hex(revision, SHA1_DIGITS) ? revision : entry_read(&cache, "refs", revision);
    commit = pool_strndup(pool, commit, strcspn(commit, WHITESPACE));
    cache.commit = hub_is_hex(commit, SHA1_DIGITS) ? commit : NULL;
    cache.file_list = cache.commit ? file_list_read(&cache) : NULL;
    return cache;
}

const char *hub_cache_snapshot(const HubCache *cache)
{
    return entry_path(cache, "snapshots", cache->commit);
}

static const char *absence_path(const HubCache *cache, const char *file)
{
    return entry_path(cache, ".no_exist", path_join(cache->pool, cache->commit, file));
}

HubFileState hub_cache_find(const HubCache *cache, const char *file)
{
    if (path_exists(path_join(cache->pool, hub_cache_snapshot(cache), file)))
        return HUB_FILE_CACHED;
    if (cache->file_list)
        return json_object_get(cache->file_list, file) ? HUB_FILE_REMOTE : HUB_FILE_ABSENT;
    return path_exists(absence_path(cache, file)) ? HUB_FILE_ABSENT : HUB_FILE_UNKNOWN;
}

void hub_cache_set_commit(HubCache *cache, const char *commit, json_t *file_list)
{
    cache->commit = commit;
    cache->file_list = file_list ? file_list : file_list_read(cache);
    /* huggingface_hub reports a model's folder without snapshots as corrupt. */
    (void)!folder_create(hub_cache_snapshot(cache), &(Error){0});
    if (!file_list)
        return;
    json_t *record = json_own(cache->pool, json_pack("{s:i,s:O}", "format_version", 1, "files", file_list));
    hub_cache_set_record(cache, file_list_name(cache), json_format(cache->pool, record, JSON_SORT_KEYS));
    /* A false mark of absence would mislead transformers for ever. */
    const char *file = NULL;
    const json_t *value = NULL;
    json_object_foreach (file_list, file, value)
        unlink(absence_path(cache, file));
}

void hub_cache_move_ref(const HubCache *cache, const char *revision)
{
    if (!hub_is_hex(revision, SHA1_DIGITS))
        entry_write(cache, "refs", revision, cache->commit);
}

static const char *deferral_name(const HubCache *cache)
{
    return pool_format(cache->pool, "%s.ref", cache->commit);
}

void hub_cache_defer_ref(const HubCache *cache, const char *revision, const char *before)
{
    hub_cache_set_record(cache, deferral_name(cache), pool_format(cache->pool, "%s %s", before, revision));
}

void hub_cache_apply_deferred_ref(const HubCache *cache)
{
    char *revision = pool_format(cache->pool, "%s", hub_cache_record(cache, deferral_name(cache)));
    const char *before = strsep(&revision, " ");
    if (!revision || !hub_is_safe_path(revision))
        return;
    if (text_starts_with(text_of(entry_read(cache, "refs", revision)), before))
        hub_cache_move_ref(cache, revision);
    unlink(entry_path(cache, ".minx", deferral_name(cache)));
}

void hub_cache_mark_absent(const HubCache *cache, const char *file)
{
    entry_write(cache, ".no_exist", path_join(cache->pool, cache->commit, file), "");
}

bool hub_cache_add_remedy(Error *error)
{
    error_append(error, "; free space or gain access there, or set HF_HUB_CACHE to another folder");
    return false;
}
