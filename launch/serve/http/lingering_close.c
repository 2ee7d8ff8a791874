#include "launch/serve/http/lingering_close.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "launch/serve/http/timer.h"

enum { MAX_SOCKETS = 512, DISCARD_BUFFER_BYTES = 64 * KIB };

/* Both events are NULL in a free slot. */
typedef struct {
    struct event *read_event, *timeout_event;
} LingeringSlot;

struct LingeringSockets {
    struct event_base *loop;
    int64_t slot_count;
    LingeringSlot slots[MAX_SOCKETS];
};

static void slot_close(LingeringSlot *slot)
{
    int socket = event_get_fd(slot->read_event);
    event_free(slot->read_event);
    event_free(slot->timeout_event);
    close(socket);
    *slot = (LingeringSlot){0};
}

static void slot_on_readable(evutil_socket_t socket, short what, void *slot)
{
    char discarded[DISCARD_BUFFER_BYTES];
    ssize_t size = recv(socket, discarded, sizeof discarded, MSG_DONTWAIT | MSG_TRUNC);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        slot_close(slot);
}

static void slot_on_timeout(evutil_socket_t unused, short what, void *slot)
{
    slot_close(slot);
}

static void lingering_close(void *object)
{
    LingeringSockets *lingering = object;
    for (int64_t i = 0; i < lingering->slot_count; i++)
        if (lingering->slots[i].read_event)
            slot_close(&lingering->slots[i]);
}

LingeringSockets *lingering_open(Pool *pool, struct event_base *loop, int64_t max_sockets)
{
    LingeringSockets *lingering = POOL_NEW(pool, LingeringSockets, 1);
    lingering->loop = loop;
    lingering->slot_count = min_i64(max_sockets, MAX_SOCKETS);
    pool_defer(pool, lingering_close, lingering);
    return lingering;
}

static LingeringSlot *slot_find_free(LingeringSockets *lingering)
{
    for (int64_t i = 0; i < lingering->slot_count; i++)
        if (!lingering->slots[i].read_event)
            return &lingering->slots[i];
    return NULL;
}

void lingering_add(LingeringSockets *lingering, int socket, double seconds)
{
    LingeringSlot *slot = slot_find_free(lingering);
    if (!slot)
        return;
    int duplicate = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0)
        return;
    slot->read_event = event_new(lingering->loop, duplicate, EV_READ | EV_PERSIST, slot_on_readable, slot);
    slot->timeout_event = evtimer_new(lingering->loop, slot_on_timeout, slot);
    ASSERT(slot->read_event && slot->timeout_event && event_add(slot->read_event, NULL) == 0);
    timer_set(slot->timeout_event, seconds);
}
