/* Decides which of a model's files to fetch, and from which commit. files_fetch goes through the files that are needed.
 * It runs first offline, over the cache alone. It runs again online if the revision is a branch, which may have moved,
 * or if the cache may lack a file. */
#include "models/weights/hub/hub.h"

#include <unistd.h>

#include "core/text.h"
#include "models/weights/formats/tensor_file.h"
#include "models/weights/hub/api.h"
#include "models/weights/hub/blob.h"

#define TEMPLATES_FOLDER "additional_chat_templates/"

enum { MAX_NAME_PART_BYTES = 96, INDEX_MAX_BYTES = 256 * MIB };

/* Each of these lists ends with NULL. */
static const char *const config_files[] = {"config.json", "generation_config.json", "tokenizer_config.json", NULL};

/* Most models lack these, and transformers does not always record that. So offline, their absence from the cache gets
 * no notice. */
static const char *const optional_files[] = {"special_tokens_map.json",
                                             "added_tokens.json",
                                             "chat_template.jinja",
                                             "chat_template.json",
                                             "additional_chat_templates/tool_use.jinja",
                                             "preprocessor_config.json",
                                             "processor_config.json",
                                             ADAPTER_CONFIG_FILE,
                                             NULL};
static const char *const tokenizer_files[] = {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", NULL};

const char *const adapter_weight_file_names[] = {"adapter_model.safetensors", "adapter_model.bin", NULL};

/* Every model, tokenizer or adapter has one of these, so asking for them finds the commit on a mirror that has no
 * API. */
static const char *const probe_files[] = {
    "config.json", "tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", ADAPTER_CONFIG_FILE, NULL};

typedef struct {
    Pool *pool;
    Log *log;
    const char *name, *revision;
    HubFileSet file_set;
    HubCache cache;
    HubClient client;
    bool online;

    /* The offline run sets these to the first file of each kind that is not in the cache. */
    const char *maybe_missing; /* the commit may have it */
    const char *missing;       /* the commit is known to have it */
} HubFetch;

/* The hub's rules for an owner's or a repository's name. */
static bool part_is_name(const char *part, size_t length)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return length && length <= MAX_NAME_PART_BYTES && strspn(part, allowed) == length && !strchr("-.", part[0]) &&
           !strchr("-.", part[length - 1]) && !memmem(part, length, "--", 2) && !memmem(part, length, "..", 2);
}

bool hub_is_repo_id(const char *text)
{
    size_t owner = strcspn(text, "/@");
    const char *name = text[owner] == '/' ? text + owner + 1 : text;
    size_t length = strcspn(name, "@");
    return part_is_name(text, owner) && part_is_name(name, length) &&
           (!name[length] || hub_is_safe_path(name + length + 1));
}

static bool name_has_commit(const char *name)
{
    return strchr(name, '@') && hub_is_hex(strchr(name, '@') + 1, SHA1_DIGITS);
}

bool hub_pin_resolves(const char *pinned, const char *name)
{
    size_t length = strcspn(name, "@");
    return hub_is_repo_id(name) && !name_has_commit(name) && name_has_commit(pinned) &&
           strncmp(pinned, name, length) == 0 && pinned[length] == '@';
}

static bool file_is_cached(const HubFetch *fetch, const char *file)
{
    return hub_cache_find(&fetch->cache, file) == HUB_FILE_CACHED;
}

static const char *first_cached(const HubFetch *fetch, const char *const *files)
{
    while (*files && !file_is_cached(fetch, *files))
        files++;
    return *files;
}

static bool file_download(HubFetch *fetch, HubBlob blob, bool is_listed, Error *error)
{
    HubFile file = {.client = &fetch->client,
                    .name = fetch->name,
                    .revision = fetch->cache.commit,
                    .file = blob.file,
                    .is_listed = is_listed};
    if (!hub_api_file_metadata(&file, error))
        return false;
    if (!file.exists && file.commit)
        hub_cache_mark_absent(&fetch->cache, blob.file);
    blob.digest = file.digest;
    blob.download = hub_api_download;
    blob.context = &file;
    return !file.exists || hub_blob_store(&blob, error);
}

/* Downloads a file if need be, and checks it. This also succeeds if the commit has no such file. */
static bool file_fetch(HubFetch *fetch, const char *name, Error *error)
{
    HubFileState state = hub_cache_find(&fetch->cache, name);
    if (state == HUB_FILE_ABSENT)
        return true;
    if (state != HUB_FILE_CACHED && !fetch->online) {
        if (!fetch->maybe_missing)
            fetch->maybe_missing = name;
        if (!fetch->missing && state == HUB_FILE_REMOTE)
            fetch->missing = name;
        return true;
    }
    HubBlob blob = {&fetch->cache, fetch->log, name};
    bool ok = (state == HUB_FILE_CACHED || file_download(fetch, blob, state == HUB_FILE_REMOTE, error)) &&
              hub_blob_check(&blob, error);
    if (!ok)
        error_prefix(error, "%s: ", name);
    return ok;
}

static bool list_fetch(HubFetch *fetch, const char *const *files, Error *error)
{
    for (; *files; files++)
        if (!file_fetch(fetch, *files, error))
            return false;
    return true;
}

/* Of files that stand in for one another, fetches the first that the commit has, even if a later one is cached. */
static bool first_available_fetch(HubFetch *fetch, const char *const *files, Error *error)
{
    for (const char *const *file = files; *file; file++) {
        if (!file_fetch(fetch, *file, error))
            return false;
        if (file_is_cached(fetch, *file))
            break;
    }
    return true;
}

/* Fetches every shard that an index's weight_map names. */
static bool shards_fetch(HubFetch *fetch, const char *index, Error *error)
{
    const char *path = path_join(fetch->pool, hub_cache_snapshot(&fetch->cache), index);
    Text text;
    if (!text_read(fetch->pool, path, INDEX_MAX_BYTES, &text, error))
        return false;
    json_t *root = json_loads(text.bytes, 0, NULL);
    json_t *map = root ? json_object_get(json_own(fetch->pool, root), "weight_map") : NULL;
    if (!json_object_size(map))
        return FAIL_INPUT(error, "%s is not JSON with a weight_map; use another revision", path);
    json_t *done = json_own(fetch->pool, json_object());
    const char *tensor = NULL;
    json_t *value = NULL;
    json_object_foreach (map, tensor, value) {
        const char *shard = json_string_value(value);
        if (!shard || !hub_is_safe_path(shard))
            return FAIL_INPUT(error, "%s puts %s outside the model's folder; use another revision", path, tensor);
        if (json_object_get(done, shard))
            continue;
        json_object_set(done, shard, value);
        if (!file_fetch(fetch, shard, error))
            return false;
        if (!file_is_cached(fetch, shard))
            return FAIL_INPUT(error, "%s names %s, which the repository lacks; use another revision", index, shard);
    }
    return true;
}

static bool config_files_fetch(HubFetch *fetch, Error *error)
{
    if (!list_fetch(fetch, config_files, error) || !first_available_fetch(fetch, tokenizer_files, error))
        return false;
    const char *tokenizer = first_cached(fetch, tokenizer_files);
    if (tokenizer && strcmp(tokenizer, "vocab.json") == 0 && !file_fetch(fetch, "merges.txt", error))
        return false;
    const char *file = NULL;
    const json_t *value = NULL;
    json_object_foreach (fetch->cache.file_list, file, value)
        if (text_starts_with(text_of(file), TEMPLATES_FOLDER) && strstr(file, ".jinja") && hub_is_safe_path(file) &&
            !file_fetch(fetch, file, error))
            return false;
    return list_fetch(fetch, optional_files, error) &&
           (first_cached(fetch, probe_files) ||
            FAIL_INPUT(error, "it has neither a config.json nor a tokenizer; name a model in transformers' format"));
}

static bool weights_fetch(HubFetch *fetch, Error *error)
{
    const char *configured[] = {hf_folder_configured_weights(fetch->pool, hub_cache_snapshot(&fetch->cache)), NULL};
    if (configured[0] && !hub_is_safe_path(configured[0]))
        return FAIL_INPUT(error, "its transformers_weights lies outside the model's folder; use another revision");
    const char *const *names = configured[0] ? configured : hf_weight_file_names;
    if (!first_available_fetch(fetch, names, error))
        return false;
    const char *chosen = first_cached(fetch, names);
    if (!chosen)
        return FAIL_INPUT(error, "it has no model.safetensors or pytorch_model.bin, whole or in shards; name a model "
                                 "with weights in transformers' format");
    return !strstr(chosen, ".index.") || shards_fetch(fetch, chosen, error);
}

static bool files_fetch(HubFetch *fetch, Error *error)
{
    if (fetch->file_set == HUB_ADAPTER_FILES)
        return first_available_fetch(fetch, adapter_weight_file_names, error) &&
               (first_cached(fetch, adapter_weight_file_names) ||
                FAIL_INPUT(error, "it has an " ADAPTER_CONFIG_FILE " but no %s or %s", adapter_weight_file_names[0],
                           adapter_weight_file_names[1]));
    return fetch->file_set == HUB_CONFIG_FILES ? config_files_fetch(fetch, error) : weights_fetch(fetch, error);
}

/* Nothing is written until the server has named the commit, so a wrong name or endpoint leaves no trace. */
static bool revision_resolve(HubFetch *fetch, bool no_retry, Error *error)
{
    HubRevision revision = {&fetch->client, fetch->name, fetch->revision};
    if (!hub_api_resolve_revision(&revision, error))
        return false;
    for (const char *const *probe = probe_files; *probe && !revision.commit; probe++) {
        HubFile file = {.client = &fetch->client,
                        .name = fetch->name,
                        .revision = fetch->revision,
                        .file = *probe,
                        .no_retry = no_retry};
        if (!hub_api_file_metadata(&file, error))
            return false;
        revision.commit = file.commit;
    }
    if (!revision.commit)
        return FAIL_INPUT(error, "the hub has no such model or revision; check the name or the folder's path");
    hub_cache_set_commit(&fetch->cache, revision.commit, revision.file_list);
    return true;
}

/* With HF_HUB_OFFLINE, accepts what the cache has or says why it will not do. */
static bool offline_finish(const HubFetch *fetch, bool cache_is_usable, Error *error)
{
    const char *absent = fetch->missing ? fetch->missing : fetch->maybe_missing;
    bool keeps_error = error->is_corrupt || (fetch->cache.commit && !absent); /* no missing file is the cause */
    if (!cache_is_usable && keeps_error)
        return false;
    if (!cache_is_usable)
        return FAIL_INPUT(error,
                          "HF_HUB_OFFLINE is set and %s is %s; check the name or the folder's path, or run once "
                          "without HF_HUB_OFFLINE",
                          fetch->cache.folder, path_exists(fetch->cache.folder) ? "incomplete" : "missing");
    StringList optional = {(const char **)optional_files, COUNT_OF(optional_files) - 1};
    if (fetch->missing || (absent && !string_list_contains(optional, absent)))
        log_notice(fetch->log, "HF_HUB_OFFLINE is set, so %s goes without %s and whatever else is not in the cache",
                   fetch->name, absent);
    return true;
}

/* After a failure to learn the latest commit, uses the cached one if it is complete. */
static bool cache_fall_back(const HubFetch *fetch, bool cache_is_usable, Error *error)
{
    if (cache_is_usable && !fetch->missing && !fetch->client.revision_not_found) {
        log_notice(fetch->log, "using %s as it is cached, at commit %s, since %.*s", fetch->name, fetch->cache.commit,
                   (int)strcspn(error->message, ";"), error->message);
        return true;
    }
    if (hub_client_is_unreachable(&fetch->client) && !fetch->cache.commit) {
        error->kind = ERROR_INPUT;
        error_append(error, "; if you meant a folder, check its path");
    }
    return false;
}

static bool weights_are_cached(HubFetch fetch)
{
    fetch.online = false;
    fetch.file_set = file_is_cached(&fetch, ADAPTER_CONFIG_FILE) ? HUB_ADAPTER_FILES : HUB_WEIGHT_FILES;
    return files_fetch(&fetch, &(Error){0});
}

/* A branch moves away from a commit whose weights are cached only once the new commit's are too. Otherwise a dry run or
 * a broken download would take a working model from everyone who uses the cache offline. */
static void ref_update(const HubFetch *fetch, const HubFetch *before)
{
    const char *cached_commit = before->cache.commit;
    if (cached_commit && strcmp(cached_commit, fetch->cache.commit) != 0 &&
        (first_cached(before, hf_weight_file_names) || first_cached(before, adapter_weight_file_names)) &&
        !weights_are_cached(*fetch))
        hub_cache_defer_ref(&fetch->cache, fetch->revision, cached_commit);
    else
        hub_cache_move_ref(&fetch->cache, fetch->revision);
}

/* Asks the hub for the revision's commit, and downloads what the cache lacks of that. */
static bool online_fetch(HubFetch *fetch, bool cache_is_usable, Error *error)
{
    const HubFetch before = *fetch;
    if (!hub_client_open(fetch->pool, fetch->log, &fetch->client, error))
        return false;
    bool is_resolved = hub_is_hex(fetch->revision, SHA1_DIGITS) && fetch->cache.file_list;
    bool cache_is_complete = cache_is_usable && !fetch->maybe_missing;
    if (!is_resolved && !revision_resolve(fetch, cache_is_complete, error))
        return cache_fall_back(fetch, cache_is_usable, error);

    bool has_moved = cache_is_usable && strcmp(before.cache.commit, fetch->cache.commit) != 0;
    if (has_moved && !before.missing && eaccess(fetch->cache.folder, W_OK) != 0) {
        fetch->cache = before.cache;
        error_set(error, ERROR_INPUT, "%s has moved, but %s cannot be written", fetch->revision, fetch->cache.folder);
        return cache_fall_back(fetch, cache_is_usable, error);
    }

    fetch->online = true;
    if (files_fetch(fetch, error)) {
        ref_update(fetch, &before);
        return true;
    }
    if (has_moved)
        error_append(error, pool_format(fetch->pool, "; %s has moved, and %s@%s names the commit that is cached",
                                        fetch->revision, fetch->name, before.cache.commit));
    return false;
}

static bool fetch_run(HubFetch *fetch, Error *error)
{
    error->is_corrupt = false;
    bool cache_is_usable = fetch->cache.commit && files_fetch(fetch, error);
    if (hub_is_offline())
        return offline_finish(fetch, cache_is_usable, error);
    /* A commit never changes, so if the cache has all of it, no request is needed. */
    if (hub_is_hex(fetch->revision, SHA1_DIGITS) && !fetch->maybe_missing)
        return cache_is_usable;
    if (online_fetch(fetch, cache_is_usable, error))
        return true;
    if (cache_is_usable && fetch->missing)
        error_append(error, pool_format(fetch->pool, "; the cache lacks %s, which HF_HUB_OFFLINE=1 would go without",
                                        fetch->missing));
    return false;
}

bool hub_fetch(Pool *pool, Log *log, const char *name, HubFileSet file_set, HubModel *model, Error *error)
{
    if (!hub_is_repo_id(name))
        return FAIL_INPUT(error, "'%s' is not a name on the hub; write owner/name or owner/name@revision", name);
    Pool scratch = {0};
    const char *at = strchrnul(name, '@');
    HubFetch fetch = {.pool = &scratch,
                      .log = log,
                      .name = pool_strndup(pool, name, (size_t)(at - name)),
                      .revision = *at ? at + 1 : "main",
                      .file_set = file_set};
    fetch.cache = hub_cache_open(&scratch, fetch.name, fetch.revision);
    bool ok = fetch_run(&fetch, error);
    if (ok && file_set != HUB_CONFIG_FILES)
        hub_cache_apply_deferred_ref(&fetch.cache);
    if (ok)
        *model = (HubModel){fetch.name, pool_format(pool, "%s", fetch.cache.commit),
                            pool_format(pool, "%s", hub_cache_snapshot(&fetch.cache))};
    else
        error_prefix(error, "cannot fetch %s from the hub: ", name);
    /* A run answers a corrupt checkpoint by falling back on an earlier one, which would be wrong here. */
    error->is_corrupt = false;
    pool_free(&scratch);
    return ok;
}
