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

enum { MAX_REPLY_BYTES = 64 * MIB, REPLY_SECONDS = 1800, CONNECT_SECONDS = 10 };

/* This signal drains a server, and mpirun hands it on. */
static void member_stop(void *object)
{
    const ProofNode *member = object;
    kill(member->process, SIGUSR1);
    waitpid(member->process, NULL, 0);
}

/* Its standard output is `out`, and it does not outlive this process. */
static pid_t command_spawn(char *const *arguments, int out)
{
    pid_t process = fork();
    if (process == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(out, STDOUT_FILENO);
        dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
        execvp(arguments[0], arguments);
        _exit(127);
    }
    return process;
}

bool node_start(Pool *pool, ProofNode *member, StringList command, Error *error)
{
    int ends[2];
    POOL_APPEND(pool, command.items, command.count, "--json");
    POOL_APPEND(pool, command.items, command.count, NULL);
    ASSERT(pipe2(ends, O_CLOEXEC) == 0);
    member->process = command_spawn((char *const *)command.items, ends[1]);
    close(ends[1]);
    if (member->process > 0)
        pool_defer(pool, member_stop, member);
    json_t *announcement = json_loadfd(ends[0], JSON_DISABLE_EOF_CHECK, NULL);
    /* The pipe stays open, or the rest of its line could kill the server. */
    member->url = announcement ? json_string_value(json_object_get(json_own(pool, announcement), "url")) : NULL;
    return member->url || FAIL_INPUT(error, "%s did not start as the %s", command.items[0], member->role);
}

static size_t reply_take(char *bytes, size_t size, size_t count, void *context)
{
    Buffer *reply = context;
    buffer_append(reply, (Text){bytes, (int64_t)(size * count)});
    return reply->size > MAX_REPLY_BYTES ? 0 : size * count;
}

bool node_request_text(Pool *pool, const ProofNode *member, const char *path, json_t *body, Text *reply, Error *error)
{
    Buffer received = {0};
    long status = 0;
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    if (member->key)
        headers = curl_slist_append(headers, pool_format(pool, "Authorization: Bearer %s", member->key));
    ASSERT(headers);
    CURL *curl = curl_handle_open_direct(pool_format(pool, "%s%s", member->url, path), headers, REPLY_SECONDS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, json_format(pool, json_own(pool, body), JSON_COMPACT));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, reply_take);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &received);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    *reply = text_copy(pool, buffer_text(&received));
    free(received.bytes);
    if (result != CURLE_OK)
        return FAIL_RUN(error, "the %s at %s does not answer %s: %s", member->role, member->url, path,
                        curl_easy_strerror(result));
    return status == 200 ||
           FAIL_RUN(error, "the %s answers %s with status %ld: %.300s", member->role, path, status, reply->bytes);
}

bool node_request(Pool *pool, const ProofNode *member, const char *path, json_t *body, json_t **reply, Error *error)
{
    Text text;
    if (!node_request_text(pool, member, path, body, &text, error))
        return false;
    *reply = json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL, NULL);
    return *reply ? json_own(pool, *reply) != NULL
                  : FAIL_RUN(error, "the %s answers %s with no JSON", member->role, path);
}

bool node_identify(Pool *pool, ProofNode *member, Error *error)
{
    json_t *versions = NULL;
    json_t *status = NULL;
    const char *numerics = NULL;
    int exclusive = 0;
    if (!node_request(pool, member, PROOF_ROUTE_PREFIX "/versions", NULL, &versions, error) ||
        !node_request(pool, member, PROOF_ROUTE_PREFIX "/status", NULL, &status, error))
        return false;
    member->about = json_object_get(versions, "minx");
    if (json_unpack(member->about, "{s:s,s:s,s:b}", "model", &member->model, "numerics", &numerics, "exclusive",
                    &exclusive))
        return FAIL_INPUT(error, "the %s at %s is not minx-serve", member->role, member->url);
    if (strcmp(numerics, "exact") != 0 || exclusive)
        return FAIL_INPUT(error, "the %s must run in exact numerics, and without --poc-exclusive", member->role);
    return !json_array_size(json_object_get(status, "rounds")) ||
           FAIL_INPUT(error, "the %s is in a round, which the scenarios would stop", member->role);
}
