/* Which request goes where. */
#pragma once

#include "launch/serve/http/server.h"

/* The context is the server. */
void routes_dispatch(void *server, HttpConnection *connection, const char *method, const char *path);
