#include "launch/serve/http/lingering_close.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_SOCKETS = 512, DISCARDED_AT_ONCE = 64 * KIB };

typedef struct {
    struct event *input, *deadline; /* NULL if the place is free */
} Lingerer;

struct LingeringSockets {
    struct event_base *loop;
    int64_t size;
    Lingerer places[MAX_SOCKETS];
};

static void lingerer_close(Lingerer *lingerer)
{
    int socket = event_get_fd(lingerer->input);
    event_free(lingerer->input);
    event_free(lingerer->deadline);
    close(socket);
    *lingerer = (Lingerer){0};
}

static void lingerer_on_event(evutil_socket_t socket, short what, void *lingerer)
{
    char discarded[DISCARDED_AT_ONCE];
    ssize_t size = what & EV_READ ? recv(socket, discarded, sizeof discarded, MSG_DONTWAIT | MSG_TRUNC) : 0;
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        lingerer_close(lingerer);
}

static void lingering_close(void *object)
{
    LingeringSockets *lingering = object;
    for (int i = 0; i < MAX_SOCKETS; i++)
        if (lingering->places[i].input)
            lingerer_close(&lingering->places[i]);
}

LingeringSockets *lingering_open(Pool *pool, struct event_base *loop, int64_t most_sockets)
{
    LingeringSockets *lingering = POOL_NEW(pool, LingeringSockets, 1);
    lingering->loop = loop;
    lingering->size = min_i64(most_sockets, MAX_SOCKETS);
    pool_defer(pool, lingering_close, lingering);
    return lingering;
}

void lingering_add(LingeringSockets *lingering, int socket, struct timeval longest)
{
    Lingerer *lingerer = lingering->places;
    while (lingerer < lingering->places + lingering->size && lingerer->input)
        lingerer++;
    int copy = lingerer < lingering->places + lingering->size ? fcntl(socket, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy < 0)
        return;
    *lingerer = (Lingerer){event_new(lingering->loop, copy, EV_READ | EV_PERSIST, lingerer_on_event, lingerer),
                           evtimer_new(lingering->loop, lingerer_on_event, lingerer)};
    ASSERT(lingerer->input && lingerer->deadline && event_add(lingerer->input, NULL) == 0 &&
           event_add(lingerer->deadline, &longest) == 0);
}
