#include "launch/serve/routes.h"

#include <openssl/crypto.h>
#include <strings.h>

#include "core/json.h"
#include "launch/serve/completion.h"
#include "launch/serve/proofs/routes.h"
#include "launch/serve/server.h"
#include "launch/serve/tokens.h"

/* Requests that may wait for a worker, beyond as many as the engine would take. */
enum { SPARE_CALLS = 1024 };

/* What the proofs' protocol gives a body that is against its schema. */
enum { STATUS_UNPROCESSABLE = 422 };

typedef struct {
    const char *path; /* one that ends in a slash takes a subject after it */
    BodyReader post;  /* starts on a worker */
    CallStep get;     /* or else this, on the loop, for HEAD too */
    bool needs_no_key;
    bool outlasts_drain;
    bool needs_no_body;
} Route;

static bool health_answer(Call *call, Error *error)
{
    return call_answer(call, json_pack("{s:s}", "status", "ok"));
}

static json_t *model_describe(const Server *server)
{
    return json_pack("{s:o,s:s,s:I,s:s,s:I}", "id", json_text(server->inference.name), "object", "model", "created",
                     (json_int_t)server->started, "owned_by", "minx", "max_model_len", (json_int_t)server->context);
}

static bool models_answer(Call *call, Error *error)
{
    return call_answer(call, json_pack("{s:s,s:[o]}", "object", "list", "data", model_describe(call->server)));
}

/* Some clients escape the slash in a name, and others do not. */
static bool model_answer(Call *call, Error *error)
{
    size_t size = 0;
    char *name = evhttp_uridecode(call->subject, false, &size);
    ASSERT(name);
    pool_defer(&call->pool, free, name);
    return body_check_model(call, (Text){name, (int64_t)size}, error) &&
           call_answer(call, model_describe(call->server));
}

static const Route routes[] = {
    {"/v1/completions", .post = completion_of_text},
    {"/v1/chat/completions", .post = completion_of_chat},
    {"/v1/models", .get = models_answer},
    {"/v1/models/", .get = model_answer},
    {"/tokenize", .post = tokens_encode},
    {"/detokenize", .post = tokens_decode},
    {"/tokenizer_info", .get = tokens_describe},
    {"/health", .get = health_answer, .needs_no_key = true},
    {"/metrics", .get = metrics_answer, .outlasts_drain = true},
    {POW_PREFIX "/init/generate", .post = pow_start},
    {POW_PREFIX "/generate", .post = pow_generate},
    {POW_PREFIX "/generate/", .get = pow_result},
    {POW_PREFIX "/status", .get = pow_status},
    {POW_PREFIX "/stop", .post = pow_stop, .needs_no_body = true},
    {POW_PREFIX "/versions", .get = pow_versions},
};

/* Comparing digests takes a time that shows nothing of the key, not even its length. */
static bool key_matches(const Server *server, struct evhttp_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *header = evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
    if (!header || strncasecmp(header, scheme, strlen(scheme)) != 0)
        return false;
    Text key = text_of(header + strlen(scheme));
    Digest given = sha256_of(key.bytes, key.size);
    return CRYPTO_memcmp(given.hex, server->key.hex, sizeof given.hex - 1) == 0;
}

static bool post_read(Call *call, Error *error)
{
    const Route *route = call->task;
    return body_read(call, route->post, route->needs_no_body, error);
}

static bool post_delegate(Call *call, Error *error)
{
    if (call->server->calls_with_workers >= call->server->capacity + SPARE_CALLS)
        return FAIL_CALL(call, 429, error, "too many requests wait to be read; try again later");
    call_delegate(call, post_read);
    return true;
}

/* NULL unless `text` starts with the prefix. */
static const char *text_after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* NULL if there is none. The proofs' routes also get their protocol's way of failing. */
static const Route *route_find(Call *call, const char *path)
{
    const char *rest = text_after(path, POW_NODE_PREFIX "/");
    path = rest ? pool_format(&call->pool, POW_PREFIX "/%s", rest) : path;
    if (text_after(path, POW_PREFIX "/")) {
        call->line.phrase = pow_failure_format;
        call->refusal = STATUS_UNPROCESSABLE;
    }
    for (const Route *route = routes; route < routes + COUNT_OF(routes); route++) {
        call->subject = text_after(path, route->path);
        if (call->subject && (!call->subject[0] || call->subject[-1] == '/'))
            return route;
    }
    return NULL;
}

static bool route_choose(Call *call, struct evhttp_request *request, Error *error)
{
    const Server *server = call->server;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const Route *route = path ? route_find(call, path) : NULL;
    call->route = route ? route->path : call->route;
    if (server->has_key && !(route && route->needs_no_key) && !key_matches(server, request)) {
        evhttp_add_header(headers, "WWW-Authenticate", "Bearer");
        return FAIL_CALL(call, 401, error, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
    }
    if (call->line.phrase && !server->proving)
        return FAIL_CALL(call, 404, error, "this server gives no proofs; start it with --poc");
    if (!route && call->line.phrase)
        return FAIL_CALL(call, 404, error, "there is no route '%s'", path);
    if (!route)
        return FAIL_CALL(call, 404, error, "there is no route '%s'; the API's base URL ends in /v1", path ? path : "");
    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    if (route->post ? method != EVHTTP_REQ_POST : method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD) {
        evhttp_add_header(headers, "Allow", route->post ? "POST" : "GET, HEAD");
        return FAIL_CALL(call, 405, error, "%s takes only %s", path, route->post ? "POST" : "GET and HEAD");
    }
    if (server->draining && !route->outlasts_drain) {
        evhttp_add_header(headers, "Connection", "close");
        return FAIL_CALL(call, 503, error, "the server is shutting down");
    }
    call->task = (void *)route;
    call->step = route->post ? post_delegate : route->get;
    return true;
}

void routes_dispatch(void *server, Connection *connection, struct evhttp_request *request)
{
    Call *call = call_open(server, connection, request);
    route_choose(call, request, &call->error);
    call_advance(call);
}
