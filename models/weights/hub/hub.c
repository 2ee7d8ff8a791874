/* One walk names the files that are needed. It runs over the cache alone, and again with the hub if that left a doubt.
 */
#include "models/weights/hub/hub.h"

#include <string.h>
#include <strings.h>

#include "core/json.h"
#include "core/text.h"
#include "models/weights/formats/tensor_file.h"
#include "models/weights/hub/cache.h"
#include "models/weights/hub/client.h"

enum { LONGEST_NAME_PART = 96, INDEX_MOST_BYTES = 256 * MIB };

/* Lists end with NULL. transformers fetches a tokenizer's extras with its other files, but does not always record
 * which are absent. So the cache's silence about them leaves no doubt, and we fetch them first. */
static const char *const extras[] = {"special_tokens_map.json",
                                     "added_tokens.json",
                                     "chat_template.jinja",
                                     "chat_template.json",
                                     "additional_chat_templates/tool_use.jinja",
                                     "preprocessor_config.json",
                                     "processor_config.json",
                                     ADAPTER_FILE,
                                     NULL};
static const char *const settings[] = {"config.json", "generation_config.json", "tokenizer_config.json", NULL};
static const char *const tokenizers[] = {"tokenizer.json", "tokenizer.model", "spiece.model", NULL};
/* Every model, tokenizer or adapter has one of these. */
static const char *const landmarks[] = {"config.json",  "tokenizer.json", "tokenizer.model",
                                        "spiece.model", ADAPTER_FILE,     NULL};

typedef struct {
    Pool *pool;
    Log *log;
    const char *name, *revision;
    HubNeed need;
    HubCache cache;
    HubClient *client;
    bool online;
    const char *doubt; /* the first file that the commit may have and the cache lacks */
} Fetch;

static bool part_is_name(const char *part, size_t length)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return length && length <= LONGEST_NAME_PART && strspn(part, allowed) == length && !strchr("-.", part[0]) &&
           !strchr("-.", part[length - 1]) && !memmem(part, length, "--", 2) && !memmem(part, length, "..", 2);
}

bool hub_is_name(const char *text)
{
    size_t owner = strcspn(text, "/@");
    const char *name = text[owner] == '/' ? text + owner + 1 : text;
    size_t length = strcspn(name, "@");
    return part_is_name(text, owner) && part_is_name(name, length) &&
           (!name[length] || hub_is_inner_path(name + length + 1));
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

/* Succeeds also where the commit has no such file. */
static bool file_fetch(Fetch *fetch, const char *name, Error *error)
{
    HubFileState state = hub_cache_find(&fetch->cache, name);
    if (state == HUB_FILE_CACHED || state == HUB_FILE_ABSENT)
        return true;
    if (!fetch->online) {
        fetch->doubt = fetch->doubt ? fetch->doubt : name;
        return true;
    }
    HubFile file = {fetch->client, fetch->name, fetch->cache.commit, name};
    bool ok =
        hub_client_describe(&file, error) &&
        (file.exists ? hub_cache_store(&fetch->cache, fetch->log, name, file.digest, hub_client_download, &file, error)
                     : hub_cache_mark_absent(&fetch->cache, name, error));
    if (!ok)
        error_prefix(error, "%s: ", name);
    return ok;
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
    if (!text_read(fetch->pool, path, INDEX_MOST_BYTES, &text, error))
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
        if (!shard || !hub_is_inner_path(shard))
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

static bool files_fetch(Fetch *fetch, Error *error)
{
    for (const char *const *file = extras; *file; file++)
        if ((fetch->online || hub_cache_find(&fetch->cache, *file) != HUB_FILE_UNKNOWN) &&
            !file_fetch(fetch, *file, error))
            return false;
    for (const char *const *file = settings; *file; file++)
        if (!file_fetch(fetch, *file, error))
            return false;
    if (!choice_fetch(fetch, tokenizers, error))
        return false;
    if (!first_cached(fetch, landmarks))
        return FAIL_INPUT(error, "it has neither a config.json nor a tokenizer; name a model in transformers' format");
    if (fetch->need == HUB_SETTINGS)
        return true;
    const char *named[] = {tensor_folder_named(fetch->pool, hub_cache_snapshot(&fetch->cache)), NULL};
    if (named[0] && !hub_is_inner_path(named[0]))
        return FAIL_INPUT(error, "its transformers_weights lies outside the model's folder; use another revision");
    const char *const *names = named[0] ? named : tensor_folder_names;
    if (!choice_fetch(fetch, names, error))
        return false;
    const char *chosen = first_cached(fetch, names);
    if (!chosen)
        return FAIL_INPUT(error, "it has no model.safetensors or pytorch_model.bin, whole or in shards; name a model "
                                 "with weights in transformers' format");
    return !strstr(chosen, ".index.") || shards_fetch(fetch, chosen, error);
}

/* Nothing is written until the server has named the commit, so a wrong name or endpoint leaves no trace. Of several
 * processes, the first then downloads and the others find its files. */
static bool fetch_connect(Fetch *fetch, Error *error)
{
    if (!hub_client_open(fetch->pool, fetch->log, &fetch->client, error))
        return false;
    HubFile file = {fetch->client, fetch->name, fetch->cache.commit ? fetch->cache.commit : fetch->revision};
    for (const char *const *landmark = landmarks; *landmark && !file.commit; landmark++) {
        file.file = *landmark;
        if (!hub_client_describe(&file, error))
            return false;
    }
    if (!file.commit)
        return FAIL_INPUT(error, "the hub has no such model or revision; check the name or the folder's path");
    fetch->online = true;
    return hub_cache_lock(&fetch->cache, fetch->pool, fetch->log, "minx", error) &&
           hub_cache_pin(&fetch->cache, fetch->revision, file.commit, error);
}

static bool offline_is_set(void)
{
    const char *value = hub_setting("HF_HUB_OFFLINE", hub_setting("TRANSFORMERS_OFFLINE", ""));
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") || !strcasecmp(value, "true");
}

static bool fetch_run(Fetch *fetch, Error *error)
{
    bool usable = fetch->cache.commit && files_fetch(fetch, error);
    if (fetch->cache.commit && !fetch->doubt)
        return usable;
    bool offline = offline_is_set();
    if (!offline && fetch_connect(fetch, error))
        return files_fetch(fetch, error);
    if (usable && (offline || hub_client_is_cut_off(fetch->client))) {
        log_notice(fetch->log, "the hub is out of reach, so %s goes without %s and whatever else is not in the cache",
                   fetch->name, fetch->doubt);
        return true;
    }
    if (offline)
        return FAIL_INPUT(error,
                          "HF_HUB_OFFLINE is set and %s is %s; check the name or the folder's path, or run once "
                          "without HF_HUB_OFFLINE",
                          fetch->cache.folder, path_exists(fetch->cache.folder) ? "incomplete" : "missing");
    if (hub_client_is_cut_off(fetch->client) && !fetch->cache.commit) {
        error->kind = ERROR_INPUT;
        error_append(error, "; if you meant a folder, check its path");
    } else if (fetch->cache.commit && fetch->cache.commit != fetch->revision && error->kind == ERROR_INPUT) {
        error_append(error, pool_format(fetch->pool, "; if the cached commit is gone from the hub, remove %s",
                                        hub_cache_ref(&fetch->cache, fetch->revision)));
    }
    return false;
}

bool hub_fetch(Pool *pool, Log *log, const char *name, HubNeed need, HubModel *model, Error *error)
{
    if (!hub_is_name(name))
        return FAIL_INPUT(error, "'%s' is not a name on the hub; write owner/name or owner/name@revision", name);
    Pool scratch = {0};
    const char *at = strchrnul(name, '@');
    Fetch fetch = {&scratch, log, pool_text(pool, name, (size_t)(at - name)), *at ? at + 1 : "main", need};
    fetch.cache = hub_cache_open(&scratch, fetch.name, fetch.revision);
    bool ok = fetch_run(&fetch, error);
    if (ok)
        *model = (HubModel){fetch.name, pool_format(pool, "%s", fetch.cache.commit),
                            pool_format(pool, "%s", hub_cache_snapshot(&fetch.cache))};
    else
        error_prefix(error, "cannot fetch %s from the hub: ", name);
    pool_free(&scratch);
    return ok;
}
