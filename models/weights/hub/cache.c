#include "models/weights/hub/cache.h"

#include <unistd.h>

#include "core/text.h"
#include "models/weights/hub/settings.h"

enum { LONGEST_PATH = 255, RECORD_MAX_BYTES = 256 * MIB };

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
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return strlen(path) <= LONGEST_PATH;
    }
}

static const char *entry_path(const HubCache *cache, const char *folder, const char *name)
{
    return pool_format(cache->pool, "%s/%s/%s", cache->folder, folder, name);
}

static const char *entry_read(const HubCache *cache, const char *folder, const char *name)
{
    Text text;
    return text_read(cache->pool, entry_path(cache, folder, name), RECORD_MAX_BYTES, &text, &(Error){0}) ? text.bytes
                                                                                                         : "";
}

static void entry_write(const HubCache *cache, const char *folder, const char *name, const char *text)
{
    const char *path = entry_path(cache, folder, name);
    Error passed_over;
    if (!path_exists(path) || strcmp(entry_read(cache, folder, name), text) != 0)
        (void)!(folder_create(path_parent(cache->pool, path), &passed_over) &&
                file_write_atomic(path, text, (int64_t)strlen(text), &passed_over));
}

const char *hub_cache_record(const HubCache *cache, const char *name)
{
    return entry_read(cache, ".minx", name);
}

void hub_cache_set_record(const HubCache *cache, const char *name, const char *text)
{
    entry_write(cache, ".minx", name, text);
}

static const char *listing_name(const HubCache *cache)
{
    return pool_format(cache->pool, "%s.json", cache->commit);
}

static json_t *listing_parse(Pool *pool, const char *text)
{
    json_t *root = json_loads(text, 0, NULL);
    json_t *files = root ? json_object_get(json_own(pool, root), "files") : NULL;
    return json_object_size(files) && json_integer_value(json_object_get(root, "format_version")) == 1 ? files : NULL;
}

static json_t *listing_read(const HubCache *cache)
{
    json_t *own = listing_parse(cache->pool, hub_cache_record(cache, listing_name(cache)));
    return own ? own : listing_parse(cache->pool, entry_read(cache, "trees", listing_name(cache)));
}

HubCache hub_cache_open(Pool *pool, const char *name, const char *revision)
{
    const char *root = hub_cache_root(pool);
    const char *slash = strchr(name, '/');
    const char *entry = slash ? pool_format(pool, "models--%.*s--%s", (int)(slash - name), name, slash + 1)
                              : pool_format(pool, "models--%s", name);
    HubCache cache = {pool, path_join(pool, root, entry), pool_format(pool, "%s/.locks/%s", root, entry)};
    const char *named = hub_is_hex(revision, SHA1_DIGITS) ? revision : entry_read(&cache, "refs", revision);
    named = pool_strndup(pool, named, strcspn(named, WHITESPACE));
    cache.commit = hub_is_hex(named, SHA1_DIGITS) ? named : NULL;
    cache.file_list = cache.commit ? listing_read(&cache) : NULL;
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

void hub_cache_set_commit(HubCache *cache, const char *commit, json_t *listing)
{
    cache->commit = commit;
    cache->file_list = listing ? listing : listing_read(cache);
    /* huggingface_hub takes a model's folder without snapshots for damage. */
    (void)!folder_create(hub_cache_snapshot(cache), &(Error){0});
    if (!listing)
        return;
    json_t *record = json_own(cache->pool, json_pack("{s:i,s:O}", "format_version", 1, "files", listing));
    hub_cache_set_record(cache, listing_name(cache), json_format(cache->pool, record, JSON_SORT_KEYS));
    /* A false mark of absence would mislead transformers for ever. */
    const char *file = NULL;
    const json_t *facts = NULL;
    json_object_foreach (listing, file, facts)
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
