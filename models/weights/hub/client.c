#include "models/weights/hub/client.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/number.h"
#include "core/text.h"
#include "models/weights/hub/cache.h"
#include "models/weights/hub/transfer.h"

enum { CONNECT_SECONDS = 5, MOST_REDIRECTS = 10, MOST_RETRIES = 5, FIRST_PAUSE_MS = 250, LONGEST_PAUSE_MS = 60000 };

struct HubClient {
    Pool *pool;
    Log *log;
    CURL *curl;
    const char *endpoint;
    const char *origin; /* the endpoint up to the slash after its host: only addresses under it get the token */
    const char *host;   /* for messages, which must not show a password */
    struct curl_slist *authorization;
    const char *token_source;
    bool asked, answered;
};

typedef enum { COMMIT, ETAG, LINKED_ETAG, ERROR_CODE, CONTENT_LENGTH, HEADER_COUNT } Header;
static const char *const header_names[] = {
    "x-repo-commit:", "etag:", "x-linked-etag:", "x-error-code:", "content-length:"};

typedef struct {
    const HubFile *file;
    const char *path; /* NULL asks for the headers alone */
    int descriptor;
    int write_failure;
    int64_t first, written; /* of the bytes that this response brings */
    CURLcode result;
    long status;
    const char *headers[HEADER_COUNT]; /* empty if absent */
} Transfer;

static bool text_starts(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

static char *text_trim(Pool *pool, const char *text, size_t length)
{
    for (; length && isspace((unsigned char)*text); length--)
        text++;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    return pool_text(pool, text, length);
}

static bool token_read(HubClient *client, Error *error)
{
    Pool *pool = client->pool;
    const char *token = hub_setting("HF_TOKEN", NULL);
    const char *path = hub_setting("HF_TOKEN_PATH", path_join(pool, hub_home(pool), "token"));
    client->token_source = token ? "HF_TOKEN" : path_from_user(pool, "", path);
    Text saved = {""};
    if (!token && path_exists(client->token_source) && !text_read(pool, client->token_source, MIB, &saved, error))
        return false;
    token = token ? token : saved.bytes;
    token = text_trim(pool, token, strlen(token));
    for (const char *at = token; *at; at++)
        if (!isgraph((unsigned char)*at))
            return FAIL_INPUT(error, "%s holds more than a token; put only the token there", client->token_source);
    if (*token)
        client->authorization = curl_slist_append(NULL, pool_format(pool, "Authorization: Bearer %s", token));
    return true;
}

static size_t header_take(char *line, size_t one, size_t size, void *context)
{
    Transfer *transfer = context;
    Pool *pool = transfer->file->client->pool;
    for (int i = 0; i < HEADER_COUNT; i++) {
        size_t length = strlen(header_names[i]);
        if (size >= length && text_starts(line, header_names[i]))
            transfer->headers[i] = text_trim(pool, line + length, size - length);
    }
    return size;
}

static size_t body_take(char *bytes, size_t one, size_t size, void *context)
{
    Transfer *transfer = context;
    const HubFile *file = transfer->file;
    curl_easy_getinfo(file->client->curl, CURLINFO_RESPONSE_CODE, &transfer->status);
    if (transfer->status == 200)
        transfer->first = 0; /* the server ignored the range */
    else if (transfer->status != 206)
        return size;
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(transfer->descriptor, bytes + done, size - done, transfer->first + transfer->written);
        if (count < 0) {
            transfer->write_failure = errno;
            return 0;
        }
        done += (size_t)count;
        transfer->written += count;
    }
    int64_t length = 0;
    bool sized = number_parse_integer(transfer->headers[CONTENT_LENGTH], &length) && length < INT64_MAX / 2;
    log_progress(file->client->log, sized && length >= MIB && transfer->written == length, "%s: %s, %s of %s",
                 file->name, file->file, number_as_size(transfer->first + transfer->written).text,
                 sized ? number_as_size(transfer->first + length).text : "an unknown size");
    return size;
}

static void client_close(void *object)
{
    HubClient *client = object;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
}

static void curl_configure(CURL *curl, long stall_seconds)
{
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, header_take);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, body_take);
}

bool hub_client_open(Pool *pool, Log *log, HubClient **opened, Error *error)
{
    HubClient *client = *opened = POOL_NEW(pool, HubClient, 1);
    *client = (HubClient){pool, log, transfer_open()};
    pool_defer(pool, client_close, client);

    const char *endpoint = hub_setting("HF_ENDPOINT", "https://huggingface.co");
    if (!text_starts(endpoint, "https://") && !text_starts(endpoint, "http://"))
        return FAIL_INPUT(error, "HF_ENDPOINT must start with https:// or http://");
    const char *host = strchr(endpoint, '/') + 2;
    const char *end = strchrnul(host, '/');
    const char *user_end = memrchr(host, '@', (size_t)(end - host));
    host = user_end ? user_end + 1 : host;
    client->endpoint = path_join(pool, endpoint, "");
    client->origin = pool_format(pool, "%.*s/", (int)(end - endpoint), endpoint);
    client->host = pool_text(pool, host, (size_t)(end - host));

    int64_t stall = 0;
    if (!number_parse_integer(hub_setting("HF_HUB_DOWNLOAD_TIMEOUT", "20"), &stall) || stall < 1)
        return FAIL_INPUT(error, "HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, at least 1");
    curl_configure(client->curl, min_i64(stall, INT16_MAX));
    return token_read(client, error);
}

bool hub_client_is_cut_off(const HubClient *client)
{
    return client->asked && !client->answered;
}

static const char *url_escape(Pool *pool, const char *text, const char *kept)
{
    char *escaped = POOL_NEW(pool, char, 3 * (int64_t)strlen(text) + 1);
    for (char *end = escaped; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        end += snprintf(end, 4, isalnum(byte) || strchr(kept, byte) ? "%c" : "%%%02X", byte);
    }
    return escaped;
}

/* Returns where the response points to, or NULL. */
static const char *transfer_send(Transfer *transfer, const char *url)
{
    HubClient *client = transfer->file->client;
    CURL *curl = client->curl;
    for (int i = 0; i < HEADER_COUNT; i++)
        transfer->headers[i] = "";
    transfer->first = transfer->path ? path_size(transfer->path) : 0;
    transfer->written = 0;
    const char *range = transfer->first ? pool_format(client->pool, "%lld-", (long long)transfer->first) : NULL;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, transfer->path ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, range);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, text_starts(url, client->origin) ? client->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    transfer->result = curl_easy_perform(curl);

    char *next = NULL;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer->status);
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
    client->asked = true;
    client->answered |= transfer->status > 0;
    return next && transfer->result == CURLE_OK ? pool_format(client->pool, "%s", next) : NULL;
}

/* We follow redirects ourselves, to decide at each step who sees the token, and never from HTTPS to anything else. */
static void transfer_follow(Transfer *transfer)
{
    const HubFile *file = transfer->file;
    const HubClient *client = file->client;
    Pool *pool = client->pool;
    const char *url = pool_format(pool, "%s%s/resolve/%s/%s", client->endpoint, file->name,
                                  url_escape(pool, file->revision, "-._"), url_escape(pool, file->file, "-._/"));
    for (int step = 0; step <= MOST_REDIRECTS; step++) {
        url = transfer_send(transfer, url);
        /* A redirect to storage describes the file itself. */
        if (!url || (!transfer->path && *transfer->headers[LINKED_ETAG]))
            return;
        if (!text_starts(url, "https://") && !(text_starts(url, "http://") && text_starts(client->origin, "http://")))
            break;
    }
    transfer->result = CURLE_TOO_MANY_REDIRECTS;
}

static bool transfer_is_worth_repeating(const Transfer *transfer)
{
    if (transfer->result == CURLE_OK)
        return transfer->status == 408 || transfer->status == 429 || transfer->status >= 500;
    return transfer->file->client->answered && !transfer->write_failure && transfer->result != CURLE_TOO_MANY_REDIRECTS;
}

static bool transfer_judge(const Transfer *transfer, Error *error)
{
    const HubClient *client = transfer->file->client;
    const char *code = transfer->headers[ERROR_CODE];
    const char *host = client->host;
    long status = transfer->status;
    if (transfer->write_failure)
        return FAIL_RUN(error, "cannot write %s: %s", transfer->path, strerror(transfer->write_failure)) ||
               hub_cache_blame(error);
    if (transfer->result == CURLE_PEER_FAILED_VERIFICATION || transfer->result == CURLE_SSL_CACERT_BADFILE)
        return FAIL_RUN(error, "cannot verify %s (%s); install ca-certificates, or set SSL_CERT_FILE to your CA bundle",
                        host, curl_easy_strerror(transfer->result));
    if (transfer->result == CURLE_TOO_MANY_REDIRECTS)
        return FAIL_RUN(error, "%s redirects without end or to an unsafe address; check HF_ENDPOINT", host);
    if (transfer->result != CURLE_OK)
        return FAIL_RUN(error, "cannot reach %s (%s); check the network, https_proxy and HF_ENDPOINT", host,
                        curl_easy_strerror(transfer->result));
    if (strcmp(code, "GatedRepo") == 0)
        return FAIL_INPUT(error,
                          "it is gated; ask for access on its page at %s, and set HF_TOKEN to a token of that "
                          "account",
                          host);
    if (strcmp(code, "RevisionNotFound") == 0)
        return FAIL_INPUT(error, "%s has no revision '%s' of it; put a branch, a tag or a commit after the @", host,
                          transfer->file->revision);
    if (status == 401 && client->authorization && strcmp(code, "RepoNotFound") != 0)
        return FAIL_INPUT(error, "%s refuses the token in %s; replace or remove it", host, client->token_source);
    if (status == 401 || strcmp(code, "RepoNotFound") == 0 || (status == 403 && !transfer->path))
        return FAIL_INPUT(error,
                          "%s has no such model, or it is private; check the name or the folder's path, or set "
                          "HF_TOKEN to a token that may read it",
                          host);
    /* 404 describes a file as absent, and 416 says that we have all of it. */
    return (status >= 200 && status < (transfer->path ? 300 : 400)) || status == (transfer->path ? 416 : 404) ||
           FAIL_RUN(error, "%s answers with HTTP status %ld; try again later", host, status);
}

/* Only attempts that bring nothing new count against the limit. */
static bool transfer_run(Transfer *transfer, Error *error)
{
    const HubClient *client = transfer->file->client;
    for (int retries = 0;; retries++) {
        int64_t before = transfer->path ? path_size(transfer->path) : 0;
        transfer_follow(transfer);
        retries = transfer->first + transfer->written > before ? 0 : retries;
        if (retries == MOST_RETRIES || !transfer_is_worth_repeating(transfer))
            return transfer_judge(transfer, error);
        curl_off_t asked_seconds = 0;
        curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &asked_seconds);
        int64_t pause = max_i64(FIRST_PAUSE_MS << retries, 1000 * min_i64(asked_seconds, LONGEST_PAUSE_MS / 1000));
        log_progress(client->log, false, "%s: trying %s again", transfer->file->name, transfer->file->file);
        usleep((useconds_t)pause * 1000);
    }
}

bool hub_client_describe(HubFile *file, Error *error)
{
    Transfer transfer = {file, .descriptor = -1};
    if (!transfer_run(&transfer, error))
        return false;
    const char *tag = transfer.headers[*transfer.headers[LINKED_ETAG] ? LINKED_ETAG : ETAG];
    tag += strspn(tag, "W/\"");
    file->exists = transfer.status != 404;
    file->commit = hub_is_hex(transfer.headers[COMMIT], SHA1_DIGITS) ? transfer.headers[COMMIT] : NULL;
    file->digest = pool_text(file->client->pool, tag, strcspn(tag, "\""));
    bool digested = hub_is_hex(file->digest, SHA1_DIGITS) || hub_is_hex(file->digest, SHA256_DIGITS);
    if (file->exists && !(file->commit && digested))
        return FAIL_RUN(error, "%s gives no valid commit and digest, as a hub would; check HF_ENDPOINT and any proxy",
                        file->client->host);
    return !file->commit || !hub_is_hex(file->revision, SHA1_DIGITS) || strcmp(file->commit, file->revision) == 0 ||
           FAIL_RUN(error, "%s offers commit %s in place of %s; check HF_ENDPOINT", file->client->host, file->commit,
                    file->revision);
}

bool hub_client_download(void *file, const char *path, Error *error)
{
    Transfer transfer = {file, path, open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)};
    if (transfer.descriptor < 0)
        return FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno)) || hub_cache_blame(error);
    bool ok = transfer_run(&transfer, error);
    close(transfer.descriptor);
    return ok;
}
