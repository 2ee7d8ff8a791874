/* Lingering close, as in nginx and Apache: a socket is closed only once its client has stopped sending, and what comes
 * until then is discarded. Otherwise the kernel would reset the connection, and a client that sends its whole request
 * before it reads would never see why it was rejected. */
#pragma once

#include <event2/event.h>

#include "core/memory/pool.h"

typedef struct LingeringSockets LingeringSockets;

LingeringSockets *lingering_open(Pool *pool, struct event_base *loop, int64_t max_sockets);

/* Keeps a duplicate of the socket open for at most `seconds`. It does nothing if too many are kept already. */
void lingering_add(LingeringSockets *lingering, int socket, double seconds);
