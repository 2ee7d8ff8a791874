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
    DOCUMENT_BYTES = 64 * MIB,
};

typedef struct {
    const HubRequest *request;
    int write_failure;
    int64_t first, written; /* of the bytes that this response brings */
    bool is_described;      /* by a redirect, which was then not followed */
    CURLcode result;
    long status;
} Attempt;

const char *hub_response_header(const HubClient *client, const char *name)
{
    struct curl_header *header = NULL;
    bool found = curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
    return found ? pool_format(client->pool, "%s", header->value) : "";
}

/* A redirect to storage describes the file itself, and storage need not answer a HEAD. */
static size_t header_take(const char *line, size_t one, size_t size, void *context)
{
    Attempt *attempt = context;
    const HubClient *client = attempt->request->client;
    attempt->is_described = attempt->request->kind == HUB_REQUEST_HEAD && size <= strlen("\r\n") &&
                            *hub_response_header(client, "X-Linked-Etag") && *hub_response_header(client, "Location");
    return attempt->is_described ? 0 : size;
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

static size_t body_take(const char *bytes, size_t one, size_t size, void *context)
{
    Attempt *attempt = context;
    const HubRequest *request = attempt->request;
    curl_easy_getinfo(request->client->curl, CURLINFO_RESPONSE_CODE, &attempt->status);
    if (attempt->status != 200 && attempt->status != 206)
        return size;
    if (request->kind == HUB_REQUEST_JSON && attempt->written > DOCUMENT_BYTES)
        return 0;
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(request->descriptor, bytes + done, size - done, attempt->first + attempt->written);
        if (count < 0) {
            attempt->write_failure = errno;
            return 0;
        }
        done += (size_t)count;
        attempt->written += count;
    }
    if (request->kind == HUB_REQUEST_DOWNLOAD)
        progress_show(attempt);
    return size;
}

static void client_close(void *object)
{
    HubClient *client = object;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
}

static const char *url_part(Pool *pool, CURLU *url, CURLUPart which)
{
    char *part = NULL;
    const char *copy = curl_url_get(url, which, &part, 0) == CURLUE_OK ? pool_format(pool, "%s", part) : "";
    curl_free(part);
    return copy;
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
    bool is_plain = strcmp(scheme, "http") == 0;
    curl_easy_setopt(client->curl, CURLOPT_REDIR_PROTOCOLS_STR, is_plain ? "http,https" : "https");
    return (parsed && (is_plain || strcmp(scheme, "https") == 0)) ||
           FAIL_INPUT(error, "HF_ENDPOINT must start with https:// or http://, and be a valid address");
}

bool hub_client_open(Pool *pool, Log *log, HubClient *client, Error *error)
{
    *client = (HubClient){pool, log, curl_handle_open()};
    pool_defer(pool, client_close, client);
    if (!endpoint_read(client, error) || !hub_token_read(pool, &client->token, error) ||
        !hub_setting_seconds("HF_HUB_ETAG_TIMEOUT", "10", &client->etag_timeout, error) ||
        !hub_setting_seconds("HF_HUB_DOWNLOAD_TIMEOUT", "20", &client->download_timeout, error))
        return false;
    /* libcurl drops this header on a redirect to another host, port or scheme. */
    if (client->token.text)
        client->authorization =
            curl_slist_append(NULL, pool_format(pool, "Authorization: Bearer %s", client->token.text));
    CURL *curl = client->curl;
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->authorization);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, header_take);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, body_take);
    return true;
}

bool hub_client_is_unreachable(const HubClient *client)
{
    return client->asked && !client->answered;
}

/* Asks for the body from the byte `first` on. */
static Attempt attempt_make(const HubRequest *request, int64_t first)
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
    attempt.result = attempt.is_described ? CURLE_OK : result;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &attempt.status);
    client->asked = true;
    client->answered |= attempt.status > 0;
    /* libcurl reports a range error for any answer to a range that brings none, a refusal too. */
    if (result == CURLE_RANGE_ERROR && attempt.status == 200)
        return attempt_make(request, 0);
    attempt.result = result == CURLE_RANGE_ERROR ? CURLE_OK : attempt.result;
    return attempt;
}

static bool attempt_went_astray(const Attempt *attempt)
{
    return attempt->result == CURLE_TOO_MANY_REDIRECTS || attempt->result == CURLE_UNSUPPORTED_PROTOCOL;
}

static bool attempt_is_worth_repeating(const Attempt *attempt)
{
    long status = attempt->status;
    if (attempt->result == CURLE_OK)
        return status == 408 || status == 429 || status >= 500 || (status == 404 && attempt->request->must_exist);
    return attempt->request->client->answered && !attempt->write_failure && !attempt_went_astray(attempt);
}

/* From Retry-After, or from a RateLimit such as `"api";r=0;t=55`, in which no request remains for 55 seconds. */
static int64_t attempt_asked_seconds(const Attempt *attempt)
{
    const HubClient *client = attempt->request->client;
    curl_off_t seconds = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &seconds);
    char *limits =
        pool_format(client->pool, "%s", attempt->status == 429 ? hub_response_header(client, "RateLimit") : "");
    for (char *limit; (limit = strsep(&limits, ","));) {
        const char *remaining = strstr(limit, "r=");
        const char *reset = strstr(limit, "t=");
        if (remaining && reset && strtoll(remaining + 2, NULL, 10) == 0)
            seconds = max_i64(seconds, strtoll(reset + 2, NULL, 10));
    }
    return max_i64(0, seconds);
}

static bool connection_judge(const Attempt *attempt, Error *error)
{
    const char *host = attempt->request->client->host;
    const char *cause = curl_easy_strerror(attempt->result);
    if (attempt->write_failure)
        return FAIL_RUN(error, "cannot write %s: %s", attempt->request->path, strerror(attempt->write_failure)) ||
               hub_cache_add_remedy(error);
    if (attempt->result == CURLE_PEER_FAILED_VERIFICATION || attempt->result == CURLE_SSL_CACERT_BADFILE)
        return FAIL_RUN(error, "cannot verify %s (%s); install ca-certificates, or set SSL_CERT_FILE to your CA bundle",
                        host, cause);
    if (attempt_went_astray(attempt))
        return FAIL_RUN(error, "%s redirects without end or to an unsafe address; check HF_ENDPOINT", host);
    return attempt->result == CURLE_OK ||
           FAIL_RUN(error, "cannot reach %s (%s); check the network, https_proxy and HF_ENDPOINT", host, cause);
}

static bool status_judge(const Attempt *attempt, Error *error)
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
    if (status == 401 && client->authorization && strcmp(code, "RepoNotFound") != 0)
        return FAIL_INPUT(error, "%s refuses the token in %s; replace or remove it", host, client->token.source);
    if (status == 401 || strcmp(code, "RepoNotFound") == 0 || (status == 403 && !request->must_exist))
        return FAIL_INPUT(error,
                          "%s has no such model, or it is private; check the name or the folder's path, or %s to a "
                          "token that may read it",
                          host, remedy);
    if (status == 404 && request->must_exist)
        return FAIL_RUN(error, "%s has it, but answers with HTTP status 404; try again later, and check any proxy",
                        host);
    if (status == 429 && attempt_asked_seconds(attempt))
        return FAIL_RUN(error,
                        "%s limits the rate of requests for another %lld s; try again then, or %s for a higher limit",
                        host, (long long)attempt_asked_seconds(attempt), remedy);
    /* 416 says that we have all of the file. */
    return (status >= 200 && status < 300) || attempt->is_described || status == 404 || status == 416 ||
           FAIL_RUN(error, "%s answers with HTTP status %ld; try again later", host, status);
}

/* Only attempts that bring nothing new count against the limits. */
bool hub_request(const HubRequest *request, long *status, Error *error)
{
    const HubClient *client = request->client;
    int64_t waited = 0;
    for (int retries = 0;; retries++) {
        int64_t before = request->kind == HUB_REQUEST_DOWNLOAD ? lseek(request->descriptor, 0, SEEK_END) : 0;
        Attempt attempt = attempt_make(request, before);
        if (attempt.first + attempt.written > before)
            waited = retries = 0;
        int64_t asked = attempt_asked_seconds(&attempt);
        *status = attempt.status;
        if (request->no_retry || retries == MAX_RETRIES || asked > MAX_WAITED_SECONDS - waited ||
            !attempt_is_worth_repeating(&attempt))
            return connection_judge(&attempt, error) && status_judge(&attempt, error);
        if (asked)
            log_notice(client->log, "waiting %lld s, as %s asks", (long long)asked, client->host);
        else
            log_progress(client->log, false, "%s, trying again", request->subject);
        waited += asked;
        usleep((useconds_t)(1000 * asked + (FIRST_PAUSE_MS << retries)) * 1000);
    }
}
