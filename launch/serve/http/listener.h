/* The listening socket. It is opened before the weights load, and early clients wait in its backlog. */
#pragma once

#include "core/error.h"
#include "core/memory/pool.h"

typedef struct {
    int socket; /* the pool closes it */
    const char *url;
    bool is_loopback;
} Listener;

/* How many more descriptors the process may open. */
int64_t file_descriptors_left(void);

/* Port 0 picks a free one. */
MUST_CHECK bool listener_open(Pool *pool, const char *host, int64_t port, Listener *listener, Error *error);
