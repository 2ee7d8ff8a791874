#include "models/weights/hub/api.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "models/weights/hub/cache.h"

static const char *part_escape(const HubClient *client, const char *part)
{
    char *escaped = curl_easy_escape(client->curl, part, 0);
    ASSERT(escaped);
    pool_defer(client->pool, curl_free, escaped);
    return escaped;
}

static bool commit_check(const HubClient *client, const char *revision, const char *commit, Error *error)
{
    return !commit || !hub_is_hex(revision, SHA1_DIGITS) || strcmp(commit, revision) == 0 ||
           FAIL_RUN(error, "%s offers commit %s in place of %s; check HF_ENDPOINT", client->host, commit, revision);
}

static void revision_read(HubRevision *revision, const json_t *answer)
{
    Pool *pool = revision->client->pool;
    const char *commit = json_string_text(json_object_get(answer, "sha")).bytes;
    if (!hub_is_hex(commit, SHA1_DIGITS))
        return;
    revision->commit = pool_format(pool, "%s", commit);
    json_t *listing = json_own(pool, json_object());
    size_t index = 0;
    const json_t *sibling = NULL;
    json_array_foreach (json_object_get(answer, "siblings"), index, sibling) {
        const char *file = json_string_text(json_object_get(sibling, "rfilename")).bytes;
        if (hub_is_safe_path(file))
            json_object_set_new(listing, file, json_object());
    }
    revision->file_list = json_object_size(listing) ? listing : NULL;
}

bool hub_api_resolve_revision(HubRevision *revision, Error *error)
{
    HubClient *client = revision->client;
    HubRequest request = {
        .client = client,
        .kind = HUB_REQUEST_JSON,
        .route = pool_format(client->pool, "api/models/%s/revision/%s", revision->name,
                             part_escape(client, revision->revision)),
        .descriptor = memfd_create("hub", MFD_CLOEXEC),
        .path = "the list of files",
        .no_retry = true,
    };
    FILE *body = fdopen(request.descriptor, "r");
    if (!body)
        return FAIL_RUN(error, "cannot make room for %s: %s", request.path, strerror(errno));
    long status = 0;
    json_t *answer = hub_request(&request, &status, error) ? json_loadf(body, 0, NULL) : NULL;
    fclose(body);
    revision_read(revision, answer);
    json_decref(answer);
    return !hub_client_is_unreachable(client) && commit_check(client, revision->revision, revision->commit, error);
}

static HubRequest file_request(const HubFile *file, HubRequestKind ask)
{
    Pool *pool = file->client->pool;
    const char *route = pool_format(pool, "%s/resolve/%s", file->name, part_escape(file->client, file->revision));
    char *parts = pool_format(pool, "%s", file->file);
    for (const char *part; (part = strsep(&parts, "/"));)
        route = pool_format(pool, "%s/%s", route, part_escape(file->client, part));
    return (HubRequest){
        .client = file->client,
        .kind = ask,
        .route = route,
        .subject = pool_format(pool, "%s: %s", file->name, file->file),
        .no_retry = file->no_retry,
        .must_exist = file->is_listed || file->exists,
    };
}

bool hub_api_file_metadata(HubFile *file, Error *error)
{
    const HubClient *client = file->client;
    HubRequest request = file_request(file, HUB_REQUEST_HEAD);
    long status = 0;
    if (!hub_request(&request, &status, error))
        return false;
    const char *commit = hub_response_header(client, "X-Repo-Commit");
    const char *tag = hub_response_header(client, "X-Linked-Etag");
    tag = *tag ? tag : hub_response_header(client, "ETag");
    tag += strspn(tag, "W/\"");
    file->exists = status != 404;
    bool is_certain = file->exists || strcmp(hub_response_header(client, "X-Error-Code"), "EntryNotFound") == 0;
    file->commit = is_certain && hub_is_hex(commit, SHA1_DIGITS) ? commit : NULL;
    file->digest = pool_strndup(client->pool, tag, strcspn(tag, "\""));
    if (file->exists && !(file->commit && hub_is_digest(file->digest)))
        return FAIL_RUN(error, "%s gives no valid commit and digest, as a hub would; check HF_ENDPOINT and any proxy",
                        client->host);
    return commit_check(client, file->revision, file->commit, error);
}

bool hub_api_download(void *file, int descriptor, const char *path, Error *error)
{
    HubRequest request = file_request(file, HUB_REQUEST_DOWNLOAD);
    request.descriptor = descriptor;
    request.path = path;
    return hub_request(&request, &(long){0}, error);
}
