#include "launch/serve/routes.h"

#include "launch/serve/http/request_body.h"
#include "launch/serve/openai/completion.h"
#include "launch/serve/openai/errors.h"
#include "launch/serve/openai/models.h"
#include "launch/serve/openai/tokenize.h"
#include "launch/serve/proofs/routes.h"
#include "launch/serve/server.h"

enum {
    MAX_PATH_BYTES = 4 * KIB,
    SPARE_WORKER_QUEUE = 1024, /* requests that may wait for a worker, beyond as many as the engine would take */
};

static bool health_handle(HttpRequest *request, Error *error)
{
    return request_respond_json(request, json_pack("{s:s}", "status", "ok"));
}

static const Route routes[] = {
    {.path = "/v1/completions", .post = text_completion_handle},
    {.path = "/v1/chat/completions", .post = chat_completion_handle},
    {.path = "/v1/models", .get = models_list_handle},
    {.path = "/v1/models/", .get = models_retrieve_handle},
    {.path = "/tokenize", .post = tokenize_handle},
    {.path = "/detokenize", .post = detokenize_handle},
    {.path = "/tokenizer_info", .get = tokenizer_info_handle},
    {.path = "/health", .get = health_handle, .is_public = true, .skips_admission = true},
    {.path = "/metrics", .get = metrics_handle, .skips_admission = true, .works_when_draining = true},
    {0},
};

static bool route_select(HttpRequest *request, const char *method, const char *path, Error *error);
static bool post_await_body(HttpRequest *request, Error *error);
static bool post_parse_body(HttpRequest *request, Error *error);

void routes_dispatch(void *server, HttpConnection *connection, const char *method, const char *path)
{
    HttpRequest *request = request_open(server, connection, openai_error_format);
    route_select(request, method, path, &request->error);
    request_advance(request);
}

/* Returns the route for a path, or NULL. It sets the request's label and path parameter. */
static const Route *route_find(HttpRequest *request, const Route *table, const char *path)
{
    for (const Route *route = table; route->path; route++) {
        size_t size = strlen(route->path);
        bool takes_parameter = route->path[size - 1] == '/';
        if (strncmp(path, route->path, size) == 0 && (takes_parameter || !path[size])) {
            request->route = route->path;
            request->path_parameter = path + size;
            return route;
        }
    }
    return NULL;
}

static bool route_allows_method(const Route *route, const char *method)
{
    if (route->post)
        return strcmp(method, MHD_HTTP_METHOD_POST) == 0;
    return strcmp(method, MHD_HTTP_METHOD_GET) == 0 || strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;
}

static bool route_admit(HttpRequest *request, const Route *route, const char *method, Error *error)
{
    HttpResponse *response = &request->response;
    if (!route_allows_method(route, method)) {
        response_add_header(response, MHD_HTTP_HEADER_ALLOW, route->post ? "POST" : "GET, HEAD");
        return FAIL_REQUEST(request, MHD_HTTP_METHOD_NOT_ALLOWED, error, "%s takes only %s", route->path,
                            route->post ? "POST" : "GET and HEAD");
    }
    if (request->server->draining && !route->works_when_draining) {
        response_add_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
        return FAIL_REQUEST(request, MHD_HTTP_SERVICE_UNAVAILABLE, error, "the server is shutting down");
    }
    if (!route->skips_admission && !connection_admit(response->connection))
        return FAIL_REQUEST(request, MHD_HTTP_TOO_MANY_REQUESTS, error, "too many requests are open; try again later");
    return true;
}

/* Sets the request's first handler. All of this is decided before the body is read. */
static bool route_select(HttpRequest *request, const char *method, const char *path, Error *error)
{
    const Server *server = request->server;
    access_add_cors_headers(&server->access, request);
    if (access_is_preflight(request, method))
        return access_handle_preflight(&server->access, request, error);
    if (strlen(path) > MAX_PATH_BYTES)
        return FAIL_REQUEST(request, MHD_HTTP_URI_TOO_LONG, error, "a path may have at most %d bytes", MAX_PATH_BYTES);

    const char *proof_path = proof_routes_claim(request, path);
    const Route *route = proof_path ? route_find(request, proof_routes, proof_path) : route_find(request, routes, path);
    bool is_public = route && route->is_public;
    request->token_digest = access_token_digest(request);
    if (!is_public && !access_check(&server->access, request, error))
        return false;
    if (proof_path && !server->proofs)
        return FAIL_REQUEST(request, MHD_HTTP_NOT_FOUND, error, "this server gives no proofs; start it with --poc");
    if (!route)
        return FAIL_REQUEST(request, MHD_HTTP_NOT_FOUND, error, "there is no route '%.200s'%s", path,
                            proof_path ? "" : "; the API's base URL ends in /v1");
    if (!route_admit(request, route, method, error))
        return false;

    if (route->post)
        request_body_expect(request);
    request->state = (void *)route;
    request->handler = route->post ? post_await_body : route->get;
    return true;
}

/* Runs on the event loop, and again when the whole body has arrived. */
static bool post_await_body(HttpRequest *request, Error *error)
{
    const Server *server = request->server;
    if (!response_is_open(&request->response))
        return request_finish(request, JSON_CONTENT_TYPE);
    if (!request->body.is_complete)
        return true;
    if (server->requests_on_workers >= server->max_sequences + SPARE_WORKER_QUEUE)
        return FAIL_REQUEST(request, MHD_HTTP_TOO_MANY_REQUESTS, error,
                            "too many requests wait to be read; try again later");
    request_run_on_worker(request, post_parse_body);
    return true;
}

/* Runs on a worker, and passes the parsed body to the route. */
static bool post_parse_body(HttpRequest *request, Error *error)
{
    const Route *route = request->state;
    json_t *body = NULL;
    bool ok = json_body_parse(request, route->allows_empty_body, &body, error) && route->post(request, body, error);
    json_decref(body);
    return ok;
}
