#include "launch/audit/poc_matrix/node.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/config/json.h"
#include "models/weights/hub/curl_handle.h"

enum {
    MAX_RESPONSE_BYTES = 64 * MIB,
    RESPONSE_TIMEOUT_SECONDS = 1800,
    CONNECT_TIMEOUT_SECONDS = 10,
    STATUS_OK = 200,
    EXIT_NOT_FOUND = 127, /* as a shell's */
};

/* A short count makes libcurl abort the transfer. */
static size_t response_append(char *bytes, size_t size, size_t count, void *context)
{
    Buffer *response = context;
    buffer_append(response, (Text){bytes, (int64_t)(size * count)});
    return response->size > MAX_RESPONSE_BYTES ? 0 : size * count;
}

bool node_request_text(Pool *pool, const ProofNode *node, const char *path, json_t *body, Text *response, Error *error)
{
    Buffer received = {0};
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    if (node->api_key)
        headers = curl_slist_append(headers, pool_format(pool, "Authorization: Bearer %s", node->api_key));
    ASSERT(headers);
    const char *url = pool_format(pool, "%s%s", node->url, path);
    CURL *curl = curl_handle_open_direct(url, headers, RESPONSE_TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_SECONDS);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, json_format(pool, json_own(pool, body), JSON_COMPACT));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, response_append);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &received);
    CURLcode result = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    *response = text_copy(pool, buffer_text(&received));
    free(received.bytes);
    if (result != CURLE_OK)
        return FAIL_RUN(error, "the %s at %s does not answer %s: %s", node->role, node->url, path,
                        curl_easy_strerror(result));
    if (status != STATUS_OK)
        return FAIL_RUN(error, "the %s answers %s with status %ld: %.300s", node->role, path, status, response->bytes);
    return true;
}

bool node_request(Pool *pool, const ProofNode *node, const char *path, json_t *body, json_t **response, Error *error)
{
    Text text;
    if (!node_request_text(pool, node, path, body, &text, error))
        return false;
    *response = json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL, NULL);
    if (!*response)
        return FAIL_RUN(error, "the %s answers %s with no JSON", node->role, path);
    json_own(pool, *response);
    return true;
}

bool node_connect(Pool *pool, ProofNode *node, const char *url, Error *error)
{
    size_t size = strlen(url);
    if (size && url[size - 1] == '/')
        size--;
    node->url = pool_strndup(pool, url, size);
    node->api_key = getenv(API_KEY_VARIABLE);
    json_t *versions = NULL;
    json_t *status = NULL;
    if (!node_request(pool, node, PROOF_ROUTE_PREFIX "/versions", NULL, &versions, error) ||
        !node_request(pool, node, PROOF_ROUTE_PREFIX "/status", NULL, &status, error))
        return false;
    node->info = json_object_get(versions, "minx");
    const char *numerics = NULL;
    int exclusive = 0;
    if (json_unpack(node->info, "{s:s,s:s,s:b}", "model", &node->model, "numerics", &numerics, "exclusive",
                    &exclusive) != 0)
        return FAIL_INPUT(error, "the %s at %s is not minx-serve", node->role, node->url);
    if (strcmp(numerics, "exact") != 0 || exclusive)
        return FAIL_INPUT(error, "the %s must run in exact numerics, and without --poc-exclusive", node->role);
    if (json_array_size(json_object_get(status, "rounds")))
        return FAIL_INPUT(error, "the %s is in a round, which the scenarios would stop", node->role);
    return true;
}

/* SIGUSR1 drains a server, and mpirun passes it on. */
static void node_stop(void *object)
{
    const ProofNode *node = object;
    kill(node->process, SIGUSR1);
    waitpid(node->process, NULL, 0);
}

/* Starts a command whose standard output is `output`, and which does not outlive this process. */
static pid_t command_spawn(char *const *arguments, int output)
{
    pid_t process = fork();
    if (process == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(output, STDOUT_FILENO);
        dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
        execvp(arguments[0], arguments);
        _exit(EXIT_NOT_FOUND);
    }
    return process;
}

bool node_start(Pool *pool, ProofNode *node, StringList command, Error *error)
{
    int pipe_ends[2];
    POOL_APPEND(pool, command.items, command.count, "--json");
    POOL_APPEND(pool, command.items, command.count, NULL);
    ASSERT(pipe2(pipe_ends, O_CLOEXEC) == 0);
    node->process = command_spawn((char *const *)command.items, pipe_ends[1]);
    close(pipe_ends[1]);
    if (node->process > 0)
        pool_defer(pool, node_stop, node);
    /* The server prints its URL once it is up. The pipe stays open, so that writing the rest of that line cannot kill
     * it. */
    json_t *announcement = json_loadfd(pipe_ends[0], JSON_DISABLE_EOF_CHECK, NULL);
    if (announcement)
        json_own(pool, announcement);
    const char *url = json_string_value(json_object_get(announcement, "url"));
    if (!url)
        return FAIL_INPUT(error, "%s did not start as the %s", command.items[0], node->role);
    return node_connect(pool, node, url, error);
}

bool nodes_differ(const ProofNode *a, const ProofNode *b, const char *key)
{
    return !json_equal(json_object_get(a->info, key), json_object_get(b->info, key));
}
