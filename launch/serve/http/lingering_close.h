/* Closes a socket only once its client has stopped sending, and throws away what comes until then. Otherwise the kernel
 * would reset the connection, and a client that sends all before it reads would never see why it was refused. */
#pragma once

#include <event2/event.h>

#include "core/memory/pool.h"

typedef struct LingeringSockets LingeringSockets;

LingeringSockets *lingering_open(Pool *pool, struct event_base *loop, int64_t most_sockets);

/* Keeps a copy of the descriptor for at most so long, unless it has too many already. */
void lingering_add(LingeringSockets *lingering, int socket, struct timeval longest);
