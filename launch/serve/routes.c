#include "launch/serve/routes.h"

#include "core/config/json.h"
#include "launch/serve/openai/completion.h"
#include "launch/serve/openai/tokenize.h"
#include "launch/serve/proofs/routes.h"
#include "launch/serve/server.h"

/* Requests that may wait for a worker, beyond as many as the engine would take. */
enum { SPARE_CALLS = 1024 };

enum { MAX_PATH_BYTES = 4 * KIB };

/* What the proofs' protocol gives a body that is against its schema. */
enum { STATUS_UNPROCESSABLE = 422 };

typedef struct {
    const char *path;   /* one that ends in a slash takes a subject after it */
    JsonHandler post;   /* starts on a worker */
    RequestHandler get; /* or else this, on the loop, for HEAD too */
    bool is_public;
    bool is_quick; /* it is answered however busy the server is */
    bool outlasts_drain;
    bool needs_no_body;
} Route;

static bool health_answer(HttpRequest *request, Error *error)
{
    return request_respond_json(request, json_pack("{s:s}", "status", "ok"));
}

static json_t *model_describe(const Server *server)
{
    return json_pack("{s:o,s:s,s:I,s:s,s:I}", "id", json_string_lossy(server->inference.name), "object", "model",
                     "created", (json_int_t)server->start_time, "owned_by", "minx", "max_model_len",
                     (json_int_t)server->max_model_len);
}

static bool models_answer(HttpRequest *request, Error *error)
{
    return request_respond_json(request,
                                json_pack("{s:s,s:[o]}", "object", "list", "data", model_describe(request->server)));
}

/* Some clients escape the slash in a name, and others do not. */
static bool model_answer(HttpRequest *request, Error *error)
{
    char *name = pool_format(&request->pool, "%s", request->path_parameter);
    size_t size = MHD_http_unescape(name);
    return json_body_check_model(request, (Text){name, (int64_t)size}, error) &&
           request_respond_json(request, model_describe(request->server));
}

static bool tokenizer_info_answer(HttpRequest *request, Error *error)
{
    request_run_on_worker(request, tokenizer_info_handle);
    return true;
}

static const Route routes[] = {
    {.path = "/v1/completions", .post = completion_create},
    {.path = "/v1/chat/completions", .post = chat_completion_create},
    {.path = "/v1/models", .get = models_answer},
    {.path = "/v1/models/", .get = model_answer},
    {.path = "/tokenize", .post = tokenize_handle},
    {.path = "/detokenize", .post = detokenize_handle},
    {.path = "/tokenizer_info", .get = tokenizer_info_answer},
    {.path = "/health", .get = health_answer, .is_public = true, .is_quick = true},
    {.path = "/metrics", .get = metrics_handle, .is_quick = true, .outlasts_drain = true},
    {.path = PROOF_ROUTE_PREFIX "/init/generate", .post = pow_start},
    {.path = PROOF_ROUTE_PREFIX "/generate", .post = pow_generate},
    {.path = PROOF_ROUTE_PREFIX "/generate/", .get = pow_result},
    {.path = PROOF_ROUTE_PREFIX "/status", .get = pow_status, .is_quick = true},
    {.path = PROOF_ROUTE_PREFIX "/stop", .post = pow_stop, .needs_no_body = true},
    {.path = PROOF_ROUTE_PREFIX "/versions", .get = pow_versions},
};

static bool post_read(HttpRequest *request, Error *error)
{
    const Route *route = request->state;
    return json_body_parse(request, route->post, route->needs_no_body, error);
}

static bool post_delegate(HttpRequest *request, Error *error)
{
    if (!response_is_open(&request->response))
        return request_finish_json(request);
    if (!request->response.has_arrived)
        return true;
    if (request->server->requests_on_workers >= request->server->max_sequences + SPARE_CALLS)
        return FAIL_REQUEST(request, 429, error, "too many requests wait to be read; try again later");
    request_run_on_worker(request, post_read);
    return true;
}

/* NULL unless `text` starts with the prefix. */
static const char *text_after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* NULL if there is none. The proofs' routes also get their protocol's way of failing. */
static const Route *route_find(HttpRequest *request, const char *path)
{
    const char *rest = text_after(path, PROOF_NODE_ROUTE_PREFIX "/");
    path = rest ? pool_format(&request->pool, PROOF_ROUTE_PREFIX "/%s", rest) : path;
    if (text_after(path, PROOF_ROUTE_PREFIX "/")) {
        request->response.format_error = pow_failure_format;
        request->error_status = STATUS_UNPROCESSABLE;
    }
    for (const Route *route = routes; route < routes + COUNT_OF(routes); route++) {
        request->path_parameter = text_after(path, route->path);
        if (request->path_parameter && (!request->path_parameter[0] || request->path_parameter[-1] == '/'))
            return route;
    }
    return NULL;
}

static bool route_check(HttpRequest *request, const Route *route, const char *method, const char *path, Error *error)
{
    const Server *server = request->server;
    if (request->response.format_error && !server->proofs)
        return FAIL_REQUEST(request, 404, error, "this server gives no proofs; start it with --poc");
    if (!route)
        return FAIL_REQUEST(request, 404, error, "there is no route '%.200s'%s", path,
                            request->response.format_error ? "" : "; the API's base URL ends in /v1");
    if (route->post ? strcmp(method, "POST") != 0 : strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        response_add_header(&request->response, MHD_HTTP_HEADER_ALLOW, route->post ? "POST" : "GET, HEAD");
        return FAIL_REQUEST(request, 405, error, "%s takes only %s", route->path,
                            route->post ? "POST" : "GET and HEAD");
    }
    if (server->draining && !route->outlasts_drain) {
        response_add_header(&request->response, MHD_HTTP_HEADER_CONNECTION, "close");
        return FAIL_REQUEST(request, 503, error, "the server is shutting down");
    }
    return route->is_quick || connection_admit(request->response.connection) ||
           FAIL_REQUEST(request, 429, error, "too many requests are open; try again later");
}

/* All of this is decided by the request's head. */
static bool route_choose(HttpRequest *request, const char *method, const char *path, Error *error)
{
    const AccessPolicy *access = &request->server->access;
    access_add_cors_headers(access, request);
    if (access_is_preflight(request, method))
        return access_handle_preflight(request, error);
    if (strlen(path) > MAX_PATH_BYTES)
        return FAIL_REQUEST(request, MHD_HTTP_URI_TOO_LONG, error, "a path may have at most %d bytes", MAX_PATH_BYTES);
    const Route *route = route_find(request, path);
    request->route = route ? route->path : request->route;
    request->token_digest = access_token_digest(request);
    if (!((route && route->is_public) || access_check(access, request, error)) ||
        !route_check(request, route, method, path, error))
        return false;
    if (route->post)
        line_expect_body(&request->response);
    request->state = (void *)route;
    request->handler = route->post ? post_delegate : route->get;
    return true;
}

void routes_dispatch(void *server, HttpConnection *connection, const char *method, const char *path)
{
    HttpRequest *request = request_open(server, connection);
    route_choose(request, method, path, &request->error);
    request_advance(request);
}
