#include "launch/serve/routes.h"

#include "core/json.h"
#include "launch/serve/completion.h"
#include "launch/serve/proofs/routes.h"
#include "launch/serve/server.h"
#include "launch/serve/tokens.h"

/* Requests that may wait for a worker, beyond as many as the engine would take. */
enum { SPARE_CALLS = 1024 };

enum { MOST_PATH_BYTES = 4 * KIB };

/* What the proofs' protocol gives a body that is against its schema. */
enum { STATUS_UNPROCESSABLE = 422 };

typedef struct {
    const char *path; /* one that ends in a slash takes a subject after it */
    BodyReader post;  /* starts on a worker */
    CallStep get;     /* or else this, on the loop, for HEAD too */
    bool is_public;
    bool is_quick; /* it is answered however busy the server is */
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
    char *name = pool_format(&call->pool, "%s", call->subject);
    size_t size = MHD_http_unescape(name);
    return body_check_model(call, (Text){name, (int64_t)size}, error) &&
           call_answer(call, model_describe(call->server));
}

static bool tokenizer_info_answer(Call *call, Error *error)
{
    call_delegate(call, tokens_describe);
    return true;
}

static const Route routes[] = {
    {"/v1/completions", .post = completion_of_text},
    {"/v1/chat/completions", .post = completion_of_chat},
    {"/v1/models", .get = models_answer},
    {"/v1/models/", .get = model_answer},
    {"/tokenize", .post = tokens_encode},
    {"/detokenize", .post = tokens_decode},
    {"/tokenizer_info", .get = tokenizer_info_answer},
    {"/health", .get = health_answer, .is_public = true, .is_quick = true},
    {"/metrics", .get = metrics_answer, .is_quick = true, .outlasts_drain = true},
    {POW_PREFIX "/init/generate", .post = pow_start},
    {POW_PREFIX "/generate", .post = pow_generate},
    {POW_PREFIX "/generate/", .get = pow_result},
    {POW_PREFIX "/status", .get = pow_status, .is_quick = true},
    {POW_PREFIX "/stop", .post = pow_stop, .needs_no_body = true},
    {POW_PREFIX "/versions", .get = pow_versions},
};

static bool post_read(Call *call, Error *error)
{
    const Route *route = call->task;
    return body_read(call, route->post, route->needs_no_body, error);
}

static bool post_delegate(Call *call, Error *error)
{
    if (!line_is_open(&call->line))
        return call_finish(call);
    if (!call->line.has_arrived)
        return true;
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

static bool route_check(Call *call, const Route *route, const char *method, const char *path, Error *error)
{
    const Server *server = call->server;
    if (call->line.phrase && !server->proving)
        return FAIL_CALL(call, 404, error, "this server gives no proofs; start it with --poc");
    if (!route)
        return FAIL_CALL(call, 404, error, "there is no route '%.200s'%s", path,
                         call->line.phrase ? "" : "; the API's base URL ends in /v1");
    if (route->post ? strcmp(method, "POST") != 0 : strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        line_add_header(&call->line, MHD_HTTP_HEADER_ALLOW, route->post ? "POST" : "GET, HEAD");
        return FAIL_CALL(call, 405, error, "%s takes only %s", route->path, route->post ? "POST" : "GET and HEAD");
    }
    if (server->draining && !route->outlasts_drain) {
        line_add_header(&call->line, MHD_HTTP_HEADER_CONNECTION, "close");
        return FAIL_CALL(call, 503, error, "the server is shutting down");
    }
    return route->is_quick || connection_admit(call->line.connection) ||
           FAIL_CALL(call, 429, error, "too many requests are open; try again later");
}

/* All of this is decided by the request's head. */
static bool route_choose(Call *call, const char *method, const char *path, Error *error)
{
    const Access *access = &call->server->access;
    access_share(access, call);
    if (access_is_preflight(call, method))
        return access_answer_preflight(call, error);
    if (strlen(path) > MOST_PATH_BYTES)
        return FAIL_CALL(call, MHD_HTTP_URI_TOO_LONG, error, "a path may have at most %d bytes", MOST_PATH_BYTES);
    const Route *route = route_find(call, path);
    call->route = route ? route->path : call->route;
    call->token = access_token_digest(call);
    if (!((route && route->is_public) || access_check(access, call, error)) ||
        !route_check(call, route, method, path, error))
        return false;
    if (route->post)
        line_expect_body(&call->line);
    call->task = (void *)route;
    call->step = route->post ? post_delegate : route->get;
    return true;
}

void routes_dispatch(void *server, Connection *connection, const char *method, const char *path)
{
    Call *call = call_open(server, connection);
    route_choose(call, method, path, &call->error);
    call_advance(call);
}
