/* Which request goes where. */
#pragma once

#include "launch/serve/http.h"

/* The context is the server. */
void routes_dispatch(void *server, Connection *connection, const char *method, const char *path);
