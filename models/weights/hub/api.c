/* Builds the routes of the hub's API, and reads its answers. */
#include "models/weights/hub/api.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "models/weights/hub/cache.h"
#include "models/weights/hub/curl_handle.h"

/* A revision such as refs/pr/1 is one component of a URL's path, so its slashes are escaped too. */
static const char *revision_escape(const HubClient *client, const char *revision)
{
    char *escaped = curl_easy_escape(client->curl, revision, 0);
    ASSERT(escaped);
    pool_defer(client->pool, curl_free, escaped);
    return escaped;
}

static bool commit_check(const HubClient *client, const char *revision, const char *commit, Error *error)
{
    return !commit || !hub_is_hex(revision, SHA1_DIGITS) || strcmp(commit, revision) == 0 ||
           FAIL_RUN(error, "%s offers commit %s in place of %s; check HF_ENDPOINT", client->host, commit, revision);
}

static void revision_read(HubRevision *revision, const json_t *response)
{
    Pool *pool = revision->client->pool;
    const char *commit = json_string_text(json_object_get(response, "sha")).bytes;
    if (!hub_is_hex(commit, SHA1_DIGITS))
        return;
    revision->commit = pool_format(pool, "%s", commit);
    json_t *file_list = json_own(pool, json_object());
    size_t index = 0;
    const json_t *sibling = NULL;
    json_array_foreach (json_object_get(response, "siblings"), index, sibling) {
        const char *file = json_string_text(json_object_get(sibling, "rfilename")).bytes;
        if (hub_is_safe_path(file))
            json_object_set_new(file_list, file, json_object());
    }
    revision->file_list = json_object_size(file_list) ? file_list : NULL;
}

bool hub_api_resolve_revision(HubRevision *revision, Error *error)
{
    HubClient *client = revision->client;
    HubRequest request = {
        .client = client,
        .kind = HUB_REQUEST_JSON,
        .route = pool_format(client->pool, "api/models/%s/revision/%s", revision->name,
                             revision_escape(client, revision->revision)),
        .descriptor = memfd_create("hub", MFD_CLOEXEC),
        .path = "the list of files",
        .no_retry = true,
    };
    FILE *body = fdopen(request.descriptor, "r");
    if (!body)
        return FAIL_RUN(error, "cannot create a buffer for %s: %s", request.path, strerror(errno));
    long status = 0;
    json_t *response = hub_request(&request, &status, error) ? json_loadf(body, 0, NULL) : NULL;
    fclose(body);
    revision_read(revision, response);
    json_decref(response);
    return !hub_client_is_unreachable(client) && commit_check(client, revision->revision, revision->commit, error);
}

static HubRequest file_request(const HubFile *file, HubRequestKind kind)
{
    Pool *pool = file->client->pool;
    return (HubRequest){
        .client = file->client,
        .kind = kind,
        .route = pool_format(pool, "%s/resolve/%s%s", file->name, revision_escape(file->client, file->revision),
                             url_path_encode(pool, pool_format(pool, "/%s", file->file))),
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
    /* The ETag is the blob's digest, in quotes. For a file in Git LFS it comes in a header of the hub's own. */
    const char *etag = hub_response_header(client, "X-Linked-Etag");
    etag = *etag ? etag : hub_response_header(client, "ETag");
    etag += strspn(etag, "W/\"");
    file->exists = status != 404;
    bool is_certain = file->exists || strcmp(hub_response_header(client, "X-Error-Code"), "EntryNotFound") == 0;
    file->commit = is_certain && hub_is_hex(commit, SHA1_DIGITS) ? commit : NULL;
    file->digest = pool_strndup(client->pool, etag, strcspn(etag, "\""));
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
