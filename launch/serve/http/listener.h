/* The listening socket. It is opened before the weights load, so that early clients wait in its backlog. */
#pragma once

#include "core/error.h"
#include "core/memory/pool.h"

typedef struct {
    int socket; /* the pool closes it */
    const char *url;
    bool is_loopback;
} Listener;

/* Port 0 picks a free one. It also raises the process's limit on open files as far as it may. */
MUST_CHECK bool listener_open(Pool *pool, const char *host, int64_t port, Listener *listener, Error *error);

/* Returns how many more files and sockets the process may open. */
int64_t file_descriptors_left(void);
