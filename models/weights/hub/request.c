/* Sends requests, resumes and retries them with exponential backoff, and turns failures into advice. */
#include "models/weights/hub/request.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/number.h"
#include "core/text.h"
#include "models/weights/hub/cache.h"
#include "models/weights/hub/curl_handle.h"

enum {
    CONNECT_SECONDS = 5,
    MAX_REDIRECTS = 10,
    MAX_RETRIES = 5,
    FIRST_PAUSE_MS = 250,
    MAX_WAITED_SECONDS = 360, /* the hub counts requests in windows of 5 minutes */
    MAX_JSON_BYTES = 64 * MIB,
};

typedef struct {
    const HubRequest *request;
    int write_errno;
    int64_t first; /* the offset in the file of the body's first byte */
    int64_t written;
    bool stopped_at_redirect; /* see header_callback */
    CURLcode result;
    long status;
} Attempt;

const char *hub_response_header(const HubClient *client, const char *name)
{
    struct curl_header *header = NULL;
    bool found = curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
    return found ? pool_format(client->pool, "%s", header->value) : "";
}

/* For a file in Git LFS, the hub answers a HEAD with the file's metadata and a redirect to storage, which need not
 * answer a HEAD. libcurl can follow all redirects or none, so this ends the transfer after such a response's headers.
 */
static size_t header_callback(const char *line, size_t item_size, size_t size, void *context)
{
    Attempt *attempt = context;
    const HubClient *client = attempt->request->client;
    bool ends_headers = size <= strlen("\r\n");
    attempt->stopped_at_redirect = attempt->request->kind == HUB_REQUEST_HEAD && ends_headers &&
                                   *hub_response_header(client, "X-Linked-Etag") &&
                                   *hub_response_header(client, "Location");
    return attempt->stopped_at_redirect ? 0 : size;
}

static void progress_show(const Attempt *attempt)
{
    const HubRequest *request = attempt->request;
    curl_off_t length = -1;
    curl_easy_getinfo(request->client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    bool sized = length >= 0 && length < INT64_MAX / 2;
    log_progress(request->client->log, length >= MIB && attempt->written == length, "%s, %s of %s", request->subject,
                 number_format_size(attempt->first + attempt->written).text,
                 sized ? number_format_size(attempt->first + length).text : "an unknown size");
}

static size_t body_callback(const char *bytes, size_t item_size, size_t size, void *context)
{
    Attempt *attempt = context;
    const HubRequest *request = attempt->request;
    curl_easy_getinfo(request->client->curl, CURLINFO_RESPONSE_CODE, &attempt->status);
    if (attempt->status != 200 && attempt->status != 206)
        return size;
    if (request->kind == HUB_REQUEST_JSON && attempt->written > MAX_JSON_BYTES)
        return 0;
    if (!descriptor_write_at(request->descriptor, bytes, (int64_t)size, attempt->first + attempt->written)) {
        attempt->write_errno = errno;
        return 0;
    }
    attempt->written += (int64_t)size;
    if (request->kind == HUB_REQUEST_DOWNLOAD)
        progress_show(attempt);
    return size;
}

static bool endpoint_read(HubClient *client, Error *error)
{
    Pool *pool = client->pool;
    client->endpoint = path_join(pool, hub_setting("HF_ENDPOINT", "https://huggingface.co"), "");
    CURLU *url = curl_url();
    ASSERT(url);
    bool parsed = curl_url_set(url, CURLUPART_URL, client->endpoint, 0) == CURLUE_OK;
    const char *scheme = url_part(pool, url, CURLUPART_SCHEME);
    const char *port = url_part(pool, url, CURLUPART_PORT);
    client->host = pool_format(pool, "%s%s%s", url_part(pool, url, CURLUPART_HOST), *port ? ":" : "", port);
    curl_url_cleanup(url);
    /* A redirect may not downgrade from HTTPS, or leave HTTP altogether. */
    bool is_http = strcmp(scheme, "http") == 0;
    curl_easy_setopt(client->curl, CURLOPT_REDIR_PROTOCOLS_STR, is_http ? "http,https" : "https");
    return (parsed && (is_http || strcmp(scheme, "https") == 0)) ||
           FAIL_INPUT(error, "HF_ENDPOINT must start with https:// or http://, and be a valid address");
}

bool hub_client_open(Pool *pool, Log *log, HubClient *client, Error *error)
{
    *client = (HubClient){pool, log, curl_handle_open()};
    pool_defer(pool, curl_easy_cleanup, client->curl);
    if (!endpoint_read(client, error) || !hub_token_read(pool, &client->token, error) ||
        !hub_setting_seconds("HF_HUB_ETAG_TIMEOUT", "10", &client->etag_timeout, error) ||
        !hub_setting_seconds("HF_HUB_DOWNLOAD_TIMEOUT", "20", &client->download_timeout, error))
        return false;
    CURL *curl = client->curl;
    /* libcurl sends the token to no other host, port or scheme, so a redirect to storage does not leak it. */
    if (client->token.text) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, client->token.text);
    }
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, header_callback);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, body_callback);
    return true;
}

bool hub_client_is_unreachable(const HubClient *client)
{
    return client->has_sent && !client->has_response;
}

/* Sends the request once, for the body from byte `first` on. */
static Attempt attempt_send(const HubRequest *request, int64_t first)
{
    HubClient *client = request->client;
    CURL *curl = client->curl;
    Attempt attempt = {.request = request, .first = first};
    curl_easy_setopt(curl, CURLOPT_URL, pool_format(client->pool, "%s%s", client->endpoint, request->route));
    curl_easy_setopt(curl, request->kind == HUB_REQUEST_HEAD ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)first);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME,
                     request->kind == HUB_REQUEST_DOWNLOAD ? client->download_timeout : client->etag_timeout);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &attempt);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &attempt);
    CURLcode result = curl_easy_perform(curl);
    attempt.result = attempt.stopped_at_redirect ? CURLE_OK : result;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &attempt.status);
    client->has_sent = true;
    client->has_response |= attempt.status > 0;
    /* libcurl reports a range error for any response without the range: a 200 from a server that ignores ranges, or an
     * HTTP error. */
    if (result == CURLE_RANGE_ERROR && attempt.status == 200)
        return attempt_send(request, 0);
    attempt.result = result == CURLE_RANGE_ERROR ? CURLE_OK : attempt.result;
    return attempt;
}

static bool attempt_has_bad_redirect(const Attempt *attempt)
{
    return attempt->result == CURLE_TOO_MANY_REDIRECTS || attempt->result == CURLE_UNSUPPORTED_PROTOCOL;
}

static bool attempt_is_retryable(const Attempt *attempt)
{
    long status = attempt->status;
    if (attempt->result == CURLE_OK)
        return status == 408 || status == 429 || status >= 500 || (status == 404 && attempt->request->must_exist);
    return attempt->request->client->has_response && !attempt->write_errno && !attempt_has_bad_redirect(attempt);
}

/* Returns the seconds that the server asks us to wait, from Retry-After or from a RateLimit header such as
 * `"api";r=0;t=55`, in which no request remains for 55 seconds. */
static int64_t attempt_retry_after(const Attempt *attempt)
{
    const HubClient *client = attempt->request->client;
    curl_off_t seconds = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &seconds);
    char *limits =
        pool_format(client->pool, "%s", attempt->status == 429 ? hub_response_header(client, "RateLimit") : "");
    while (limits) {
        const char *limit = strsep(&limits, ",");
        const char *remaining = strstr(limit, "r=");
        const char *reset = strstr(limit, "t=");
        if (remaining && reset && strtoll(remaining + 2, NULL, 10) == 0)
            seconds = max_i64(seconds, strtoll(reset + 2, NULL, 10));
    }
    return max_i64(0, seconds);
}

static bool connection_check(const Attempt *attempt, Error *error)
{
    const char *host = attempt->request->client->host;
    const char *cause = curl_easy_strerror(attempt->result);
    if (attempt->write_errno)
        return FAIL_RUN(error, "cannot write %s: %s", attempt->request->path, strerror(attempt->write_errno)) ||
               hub_cache_add_remedy(error);
    if (attempt->result == CURLE_PEER_FAILED_VERIFICATION || attempt->result == CURLE_SSL_CACERT_BADFILE)
        return FAIL_RUN(error, "cannot verify %s (%s); install ca-certificates, or set SSL_CERT_FILE to your CA bundle",
                        host, cause);
    if (attempt_has_bad_redirect(attempt))
        return FAIL_RUN(error, "%s redirects without end or to an unsafe address; check HF_ENDPOINT", host);
    return attempt->result == CURLE_OK ||
           FAIL_RUN(error, "cannot reach %s (%s); check the network, https_proxy and HF_ENDPOINT", host, cause);
}

static bool status_check(const Attempt *attempt, Error *error)
{
    const HubRequest *request = attempt->request;
    HubClient *client = request->client;
    const char *code = hub_response_header(client, "X-Error-Code");
    const char *host = client->host;
    const char *remedy =
        client->token.is_withheld ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, and set HF_TOKEN" : "set HF_TOKEN";
    long status = attempt->status;
    client->revision_not_found = strcmp(code, "RevisionNotFound") == 0;
    if (strcmp(code, "GatedRepo") == 0)
        return FAIL_INPUT(error, "it is gated; ask for access on its page at %s, and %s to a token of that account",
                          host, remedy);
    if (client->revision_not_found)
        return FAIL_INPUT(error, "%s has no such revision of it; put a branch, a tag or a commit after the @", host);
    if (status == 401 && client->token.text && strcmp(code, "RepoNotFound") != 0)
        return FAIL_INPUT(error, "%s refuses the token in %s; replace or remove it", host, client->token.source);
    if (status == 401 || strcmp(code, "RepoNotFound") == 0 || (status == 403 && !request->must_exist))
        return FAIL_INPUT(error,
                          "%s has no such model, or it is private; check the name or the folder's path, or %s to a "
                          "token that may read it",
                          host, remedy);
    if (status == 404 && request->must_exist)
        return FAIL_RUN(error, "%s has it, but answers with HTTP status 404; try again later, and check any proxy",
                        host);
    if (status == 429 && attempt_retry_after(attempt))
        return FAIL_RUN(error,
                        "%s limits the rate of requests for another %lld s; try again then, or %s for a higher limit",
                        host, (long long)attempt_retry_after(attempt), remedy);
    /* 416 says that we have all of the file. */
    return (status >= 200 && status < 300) || attempt->stopped_at_redirect || status == 404 || status == 416 ||
           FAIL_RUN(error, "%s answers with HTTP status %ld; try again later", host, status);
}

/* Only attempts that bring no new bytes count against the limits on retries and waiting. */
bool hub_request(const HubRequest *request, long *status, Error *error)
{
    const HubClient *client = request->client;
    int64_t waited = 0;
    for (int retries = 0;; retries++) {
        int64_t before = request->kind == HUB_REQUEST_DOWNLOAD ? lseek(request->descriptor, 0, SEEK_END) : 0;
        Attempt attempt = attempt_send(request, before);
        if (attempt.first + attempt.written > before) {
            waited = 0;
            retries = 0;
        }
        int64_t retry_after = attempt_retry_after(&attempt);
        *status = attempt.status;
        if (request->no_retry || retries == MAX_RETRIES || retry_after > MAX_WAITED_SECONDS - waited ||
            !attempt_is_retryable(&attempt))
            return connection_check(&attempt, error) && status_check(&attempt, error);
        if (retry_after)
            log_notice(client->log, "waiting %lld s, as %s asks", (long long)retry_after, client->host);
        else
            log_progress(client->log, false, "%s, trying again", request->subject);
        waited += retry_after;
        int64_t pause_ms = 1000 * retry_after + (FIRST_PAUSE_MS << retries);
        usleep((useconds_t)(1000 * pause_ms));
    }
}
