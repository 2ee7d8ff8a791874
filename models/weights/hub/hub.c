/* One walk names the files that are needed. It runs over the cache alone, and again with the hub if the revision is a
 * branch, which may have moved, or if the cache left a doubt. */
#include "models/weights/hub/hub.h"

#include <unistd.h>

#include "core/text.h"
#include "models/weights/formats/tensor_file.h"
#include "models/weights/hub/api.h"
#include "models/weights/hub/blob.h"

#define TEMPLATES "additional_chat_templates/"

enum { LONGEST_NAME_PART = 96, INDEX_MAX_BYTES = 256 * MIB };

/* Lists end with NULL. */
static const char *const settings[] = {"config.json", "generation_config.json", "tokenizer_config.json", NULL};
/* Most models lack these, and transformers does not always record that, so the cache's silence is no news offline. */
static const char *const extras[] = {"special_tokens_map.json",
                                     "added_tokens.json",
                                     "chat_template.jinja",
                                     "chat_template.json",
                                     "additional_chat_templates/tool_use.jinja",
                                     "preprocessor_config.json",
                                     "processor_config.json",
                                     ADAPTER_CONFIG_FILE,
                                     NULL};
static const char *const tokenizers[] = {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", NULL};
/* Every model, tokenizer or adapter has one of these. */
static const char *const landmarks[] = {
    "config.json", "tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", ADAPTER_CONFIG_FILE, NULL};

typedef struct {
    Pool *pool;
    Log *log;
    const char *name, *revision;
    HubFileSet need;
    HubCache cache;
    HubClient client;
    bool online;

    /* Of the files that a walk over the cache did not find: the first that the commit may have, and that it does. */
    const char *doubted, *lacked;
} Fetch;

static bool part_is_name(const char *part, size_t length)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return length && length <= LONGEST_NAME_PART && strspn(part, allowed) == length && !strchr("-.", part[0]) &&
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

static bool file_is_cached(const Fetch *fetch, const char *file)
{
    return hub_cache_find(&fetch->cache, file) == HUB_FILE_CACHED;
}

static const char *first_cached(const Fetch *fetch, const char *const *files)
{
    while (*files && !file_is_cached(fetch, *files))
        files++;
    return *files;
}

static bool file_download(Fetch *fetch, HubBlob blob, bool is_listed, Error *error)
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

/* Succeeds also where the commit has no such file. */
static bool file_fetch(Fetch *fetch, const char *name, Error *error)
{
    HubFileState state = hub_cache_find(&fetch->cache, name);
    if (state == HUB_FILE_ABSENT)
        return true;
    if (state != HUB_FILE_CACHED && !fetch->online) {
        fetch->doubted = fetch->doubted ? fetch->doubted : name;
        fetch->lacked = fetch->lacked || state != HUB_FILE_REMOTE ? fetch->lacked : name;
        return true;
    }
    HubBlob blob = {&fetch->cache, fetch->log, name};
    bool ok = (state == HUB_FILE_CACHED || file_download(fetch, blob, state == HUB_FILE_REMOTE, error)) &&
              hub_blob_check(&blob, error);
    if (!ok)
        error_prefix(error, "%s: ", name);
    return ok;
}

static bool list_fetch(Fetch *fetch, const char *const *files, Error *error)
{
    for (; *files; files++)
        if (!file_fetch(fetch, *files, error))
            return false;
    return true;
}

/* Of files that stand in for one another, the first that the commit has, even if a later one is in the cache. */
static bool choice_fetch(Fetch *fetch, const char *const *files, Error *error)
{
    for (const char *const *file = files; *file; file++) {
        if (!file_fetch(fetch, *file, error))
            return false;
        if (file_is_cached(fetch, *file))
            break;
    }
    return true;
}

static bool shards_fetch(Fetch *fetch, const char *index, Error *error)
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

static bool settings_fetch(Fetch *fetch, Error *error)
{
    if (!list_fetch(fetch, settings, error) || !choice_fetch(fetch, tokenizers, error))
        return false;
    const char *tokenizer = first_cached(fetch, tokenizers);
    if (tokenizer && strcmp(tokenizer, "vocab.json") == 0 && !file_fetch(fetch, "merges.txt", error))
        return false;
    const char *file = NULL;
    const json_t *facts = NULL;
    json_object_foreach (fetch->cache.file_list, file, facts)
        if (text_starts_with(text_of(file), TEMPLATES) && strstr(file, ".jinja") && hub_is_safe_path(file) &&
            !file_fetch(fetch, file, error))
            return false;
    return list_fetch(fetch, extras, error) &&
           (first_cached(fetch, landmarks) ||
            FAIL_INPUT(error, "it has neither a config.json nor a tokenizer; name a model in transformers' format"));
}

static bool weights_fetch(Fetch *fetch, Error *error)
{
    const char *named[] = {hf_folder_configured_weights(fetch->pool, hub_cache_snapshot(&fetch->cache)), NULL};
    if (named[0] && !hub_is_safe_path(named[0]))
        return FAIL_INPUT(error, "its transformers_weights lies outside the model's folder; use another revision");
    const char *const *names = named[0] ? named : hf_weight_file_names;
    if (!choice_fetch(fetch, names, error))
        return false;
    const char *chosen = first_cached(fetch, names);
    if (!chosen)
        return FAIL_INPUT(error, "it has no model.safetensors or pytorch_model.bin, whole or in shards; name a model "
                                 "with weights in transformers' format");
    return !strstr(chosen, ".index.") || shards_fetch(fetch, chosen, error);
}

static bool files_fetch(Fetch *fetch, Error *error)
{
    return (fetch->need == HUB_CONFIG_FILES ? settings_fetch : weights_fetch)(fetch, error);
}

/* Nothing is written until the server has named the commit, so a wrong name or endpoint leaves no trace. */
static bool revision_resolve(Fetch *fetch, bool is_hasty, Error *error)
{
    HubRevision revision = {&fetch->client, fetch->name, fetch->revision};
    if (!hub_api_resolve_revision(&revision, error))
        return false;
    for (const char *const *landmark = landmarks; *landmark && !revision.commit; landmark++) {
        HubFile file = {.client = &fetch->client,
                        .name = fetch->name,
                        .revision = fetch->revision,
                        .file = *landmark,
                        .no_retry = is_hasty};
        if (!hub_api_file_metadata(&file, error))
            return false;
        revision.commit = file.commit;
    }
    if (!revision.commit)
        return FAIL_INPUT(error, "the hub has no such model or revision; check the name or the folder's path");
    hub_cache_set_commit(&fetch->cache, revision.commit, revision.file_list);
    return true;
}

static bool offline_conclude(const Fetch *fetch, bool usable, Error *error)
{
    const char *missed = fetch->lacked ? fetch->lacked : fetch->doubted;
    if (!usable && (error->is_corrupt || (fetch->cache.commit && !missed)))
        return false;
    if (!usable)
        return FAIL_INPUT(error,
                          "HF_HUB_OFFLINE is set and %s is %s; check the name or the folder's path, or run once "
                          "without HF_HUB_OFFLINE",
                          fetch->cache.folder, path_exists(fetch->cache.folder) ? "incomplete" : "missing");
    if (fetch->lacked ||
        (missed && !string_list_contains((StringList){(const char **)extras, COUNT_OF(extras) - 1}, missed)))
        log_notice(fetch->log, "HF_HUB_OFFLINE is set, so %s goes without %s and whatever else is not in the cache",
                   fetch->name, missed);
    return true;
}

/* After a failure to learn the commit. */
static bool cache_fall_back(const Fetch *fetch, bool usable, Error *error)
{
    if (usable && !fetch->lacked && !fetch->client.revision_not_found) {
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

static bool weights_are_cached(Fetch fetch)
{
    fetch.online = false;
    return weights_fetch(&fetch, &(Error){0});
}

/* A branch leaves a commit whose weights are cached only for another such. Otherwise a dry run or a broken download
 * would take a whole model from everyone who uses the cache offline. */
static void ref_update(const Fetch *fetch, const Fetch *before)
{
    const char *former = before->cache.commit;
    if (former && strcmp(former, fetch->cache.commit) != 0 && first_cached(before, hf_weight_file_names) &&
        !weights_are_cached(*fetch))
        hub_cache_defer_ref(&fetch->cache, fetch->revision, former);
    else
        hub_cache_move_ref(&fetch->cache, fetch->revision);
}

static bool online_run(Fetch *fetch, bool usable, Error *error)
{
    const Fetch before = *fetch;
    bool is_resolved = hub_is_hex(fetch->revision, SHA1_DIGITS) && fetch->cache.file_list;
    if (!hub_client_open(fetch->pool, fetch->log, &fetch->client, error))
        return false;
    if (!is_resolved && !revision_resolve(fetch, usable && !fetch->doubted, error))
        return cache_fall_back(fetch, usable, error);
    if (usable && !before.lacked && strcmp(before.cache.commit, fetch->cache.commit) != 0 &&
        eaccess(fetch->cache.folder, W_OK) != 0) {
        fetch->cache = before.cache;
        error_set(error, ERROR_INPUT, "%s has moved, but %s cannot be written", fetch->revision, fetch->cache.folder);
        return cache_fall_back(fetch, usable, error);
    }
    fetch->online = true;
    if (files_fetch(fetch, error)) {
        ref_update(fetch, &before);
        return true;
    }
    if (usable && strcmp(before.cache.commit, fetch->cache.commit) != 0)
        error_append(error, pool_format(fetch->pool, "; %s has moved, and %s@%s names the commit that is cached",
                                        fetch->revision, fetch->name, before.cache.commit));
    return false;
}

static bool fetch_run(Fetch *fetch, Error *error)
{
    error->is_corrupt = false;
    bool usable = fetch->cache.commit && files_fetch(fetch, error);
    if (hub_is_offline())
        return offline_conclude(fetch, usable, error);
    if (hub_is_hex(fetch->revision, SHA1_DIGITS) && !fetch->doubted)
        return usable;
    if (online_run(fetch, usable, error))
        return true;
    if (usable && fetch->lacked)
        error_append(error, pool_format(fetch->pool, "; the cache lacks %s, which HF_HUB_OFFLINE=1 would go without",
                                        fetch->lacked));
    return false;
}

bool hub_fetch(Pool *pool, Log *log, const char *name, HubFileSet need, HubModel *model, Error *error)
{
    if (!hub_is_repo_id(name))
        return FAIL_INPUT(error, "'%s' is not a name on the hub; write owner/name or owner/name@revision", name);
    Pool scratch = {0};
    const char *at = strchrnul(name, '@');
    Fetch fetch = {.pool = &scratch,
                   .log = log,
                   .name = pool_strndup(pool, name, (size_t)(at - name)),
                   .revision = *at ? at + 1 : "main",
                   .need = need};
    fetch.cache = hub_cache_open(&scratch, fetch.name, fetch.revision);
    bool ok = fetch_run(&fetch, error);
    if (ok && need == HUB_WEIGHT_FILES)
        hub_cache_apply_deferred_ref(&fetch.cache);
    if (ok)
        *model = (HubModel){fetch.name, pool_format(pool, "%s", fetch.cache.commit),
                            pool_format(pool, "%s", hub_cache_snapshot(&fetch.cache))};
    else
        error_prefix(error, "cannot fetch %s from the hub: ", name);
    /* It is not the damage of a checkpoint, for which a run would turn to an earlier one. */
    error->is_corrupt = false;
    pool_free(&scratch);
    return ok;
}
