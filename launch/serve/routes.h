/* Which request goes where, and who may make it. */
#pragma once

#include "launch/serve/http.h"

/* The context is the server. */
void routes_dispatch(void *server, Connection *connection, struct evhttp_request *request);
