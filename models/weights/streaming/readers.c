#include "models/weights/streaming/readers.h"

#include <pthread.h>

enum { STACK_BYTES = 256 * KIB };

typedef struct {
    Readers *readers;
    pthread_t thread;
    Room room;
} Reader;

struct Readers {
    pthread_mutex_t mutex;
    pthread_cond_t asked, filled;
    Slot *queues[2]; /* the urgent slots, and the others */
    bool closing;
    Error failure;
    ReadTotals totals;
    Reader threads[READER_COUNT];
};

Slot *slots_create(Pool *pool, Slots size)
{
    Slot *slots = POOL_NEW(pool, Slot, size.slots);
    char *memory = container_buffer(pool, size.slots * size.slot_bytes);
    for (int64_t i = 0; i < size.slots; i++)
        slots[i].memory = memory + i * size.slot_bytes;
    return slots;
}

static bool slot_fill(Slot *slot, Room *room, Error *error)
{
    const Holding *holding = slot->tile.holding;
    Range rows = slot->tile.rows;
    if (!holding_lies_ready(holding)) {
        slot->view = tensor_rows(holding->shape, rows);
        slot->view.data = slot->memory;
        return holding_gather(holding, rows.first, slot->view, room, error);
    }
    const HeldRun *run = holding_run_at(holding, rows.first);
    ContainerFetch fetch = {
        run->tensor, {run->first_stored + rows.first - run->rows.first, rows.count}, holding->columns, slot->memory};
    bool ok = container_fetch(holding->container, &fetch, error);
    slot->view = fetch.view;
    room->bytes_read += fetch.bytes_read;
    return ok;
}

/* With the mutex held. NULL once the readers are closing. */
static Slot *slot_next(Readers *readers)
{
    while (!readers->closing && !readers->queues[0] && !readers->queues[1])
        pthread_cond_wait(&readers->asked, &readers->mutex);
    Slot **queue = &readers->queues[readers->queues[0] ? 0 : 1];
    Slot *slot = readers->closing ? NULL : *queue;
    if (slot) {
        *queue = slot->next;
        slot->state = SLOT_FILLING;
    }
    return slot;
}

static void *reader_run(void *context)
{
    Reader *reader = context;
    Readers *readers = reader->readers;
    pthread_mutex_lock(&readers->mutex);
    for (Slot *slot; (slot = slot_next(readers));) {
        pthread_mutex_unlock(&readers->mutex);
        Error error;
        reader->room.bytes_read = 0;
        bool ok = slot_fill(slot, &reader->room, &error);
        pthread_mutex_lock(&readers->mutex);
        if (!ok && !readers->failure.kind)
            readers->failure = error;
        readers->totals.bytes_read += reader->room.bytes_read;
        slot->state = SLOT_IDLE;
        pthread_cond_signal(&readers->filled);
    }
    pthread_mutex_unlock(&readers->mutex);
    return NULL;
}

static void readers_close(void *context)
{
    Readers *readers = context;
    pthread_mutex_lock(&readers->mutex);
    readers->closing = true;
    pthread_cond_broadcast(&readers->asked);
    pthread_mutex_unlock(&readers->mutex);
    for (int i = 0; i < READER_COUNT; i++)
        pthread_join(readers->threads[i].thread, NULL);
}

Readers *readers_open(Pool *pool, int64_t room_bytes)
{
    Readers *readers = POOL_NEW(pool, Readers, 1);
    *readers = (Readers){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};
    pthread_attr_t attributes;
    ASSERT(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    for (Reader *reader = readers->threads; reader < readers->threads + READER_COUNT; reader++) {
        *reader = (Reader){readers, .room = {container_buffer(pool, room_bytes), room_bytes}};
        ASSERT(pthread_create(&reader->thread, &attributes, reader_run, reader) == 0);
    }
    pthread_attr_destroy(&attributes);
    pool_defer(pool, readers_close, readers);
    return readers;
}

void readers_fill(Readers *readers, Slot *slot, Tile tile, bool urgent)
{
    pthread_mutex_lock(&readers->mutex);
    ASSERT(slot->state == SLOT_IDLE);
    *slot = (Slot){slot->memory, tile, .state = SLOT_QUEUED};
    Slot **end = &readers->queues[urgent ? 0 : 1];
    while (*end)
        end = &(*end)->next;
    *end = slot;
    pthread_mutex_unlock(&readers->mutex);
    pthread_cond_signal(&readers->asked);
}

/* With the mutex held. */
static void slot_await(Readers *readers, const Slot *slot)
{
    while (slot->state != SLOT_IDLE) {
        double began = clock_seconds();
        pthread_cond_wait(&readers->filled, &readers->mutex);
        readers->totals.stall_seconds += clock_seconds() - began;
    }
}

bool readers_await(Readers *readers, const Slot *slot, Error *error)
{
    pthread_mutex_lock(&readers->mutex);
    slot_await(readers, slot);
    bool ok = !readers->failure.kind;
    if (!ok)
        *error = readers->failure;
    pthread_mutex_unlock(&readers->mutex);
    return ok;
}

void readers_recall(Readers *readers, Slot *slot)
{
    pthread_mutex_lock(&readers->mutex);
    for (int i = 0; i < COUNT_OF(readers->queues); i++)
        for (Slot **link = &readers->queues[i]; slot->state == SLOT_QUEUED && *link; link = &(*link)->next)
            if (*link == slot) {
                *link = slot->next;
                slot->state = SLOT_IDLE;
                break;
            }
    slot_await(readers, slot);
    pthread_mutex_unlock(&readers->mutex);
}

ReadTotals readers_totals(Readers *readers)
{
    pthread_mutex_lock(&readers->mutex);
    ReadTotals totals = readers->totals;
    pthread_mutex_unlock(&readers->mutex);
    return totals;
}
