/* The router. From a request's headers it checks access, finds the route, and starts the route's handler. */
#pragma once

#include "launch/serve/openai/json_body.h"

/* A table of routes ends with a row that has no path. Each row has either `post` or `get`. */
typedef struct {
    const char *path;         /* one that ends in a slash takes a path parameter after it */
    JsonHandler post;         /* runs on a worker, with the parsed body */
    RequestHandler get;       /* runs on the event loop, for HEAD too */
    bool is_public;           /* it needs no API key */
    bool skips_admission;     /* it is answered however busy the server is */
    bool works_when_draining; /* it is answered during a graceful shutdown */
    bool allows_empty_body;
} Route;

/* The HTTP server's `on_request`. Its context is the Server. */
void routes_dispatch(void *server, HttpConnection *connection, const char *method, const char *path);
