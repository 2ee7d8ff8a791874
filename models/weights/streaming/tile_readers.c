#include "models/weights/streaming/tile_readers.h"

#include <pthread.h>

enum { STACK_BYTES = 256 * KIB };

typedef struct {
    TileReaders *readers;
    pthread_t thread;
    StagingBuffer room;
} Reader;

struct TileReaders {
    pthread_mutex_t mutex;
    pthread_cond_t asked, filled;
    TileSlot *queues[2]; /* the urgent slots, and the others */
    bool closing;
    Error failure;
    ReadStats totals;
    Reader threads[TILE_READER_THREADS];
};

TileSlot *tile_slots_alloc(Pool *pool, TileSlotsSize size)
{
    TileSlot *slots = POOL_NEW(pool, TileSlot, size.count);
    char *memory = container_buffer_alloc(pool, size.count * size.slot_bytes);
    for (int64_t i = 0; i < size.count; i++)
        slots[i].memory = memory + i * size.slot_bytes;
    return slots;
}

static bool slot_fill(TileSlot *slot, StagingBuffer *room, Error *error)
{
    const ShardMap *holding = slot->tile.shard;
    Range rows = slot->tile.rows;
    if (!shard_map_is_zero_copy(holding)) {
        slot->view = tensor_slice_rows(holding->shape, rows);
        slot->view.data = slot->memory;
        return shard_map_read_rows(holding, rows.first, slot->view, room, error);
    }
    const ShardSegment *run = shard_map_segment_at(holding, rows.first);
    ContainerRead fetch = {.tensor = run->tensor,
                           .rows = {run->first_stored_row + rows.first - run->rows.first, rows.count},
                           .columns = holding->columns,
                           .buffer = slot->memory};
    bool ok = container_read_rows(holding->container, &fetch, error);
    slot->view = fetch.view;
    room->bytes_read += fetch.bytes_read;
    return ok;
}

/* With the mutex held. NULL once the readers are closing. */
static TileSlot *slot_next(TileReaders *readers)
{
    while (!readers->closing && !readers->queues[0] && !readers->queues[1])
        pthread_cond_wait(&readers->asked, &readers->mutex);
    TileSlot **queue = &readers->queues[readers->queues[0] ? 0 : 1];
    TileSlot *slot = readers->closing ? NULL : *queue;
    if (slot) {
        *queue = slot->next;
        slot->state = SLOT_FILLING;
    }
    return slot;
}

static void *reader_run(void *context)
{
    Reader *reader = context;
    TileReaders *readers = reader->readers;
    pthread_mutex_lock(&readers->mutex);
    for (TileSlot *slot; (slot = slot_next(readers));) {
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
    TileReaders *readers = context;
    pthread_mutex_lock(&readers->mutex);
    readers->closing = true;
    pthread_cond_broadcast(&readers->asked);
    pthread_mutex_unlock(&readers->mutex);
    for (int i = 0; i < TILE_READER_THREADS; i++)
        pthread_join(readers->threads[i].thread, NULL);
}

TileReaders *tile_readers_start(Pool *pool, int64_t room_bytes)
{
    TileReaders *readers = POOL_NEW(pool, TileReaders, 1);
    *readers = (TileReaders){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};
    pthread_attr_t attributes;
    ASSERT(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    for (Reader *reader = readers->threads; reader < readers->threads + TILE_READER_THREADS; reader++) {
        *reader = (Reader){.readers = readers, .room = {container_buffer_alloc(pool, room_bytes), room_bytes}};
        ASSERT(pthread_create(&reader->thread, &attributes, reader_run, reader) == 0);
    }
    pthread_attr_destroy(&attributes);
    pool_defer(pool, readers_close, readers);
    return readers;
}

void tile_readers_submit(TileReaders *readers, TileSlot *slot, WeightTile tile, bool urgent)
{
    pthread_mutex_lock(&readers->mutex);
    ASSERT(slot->state == SLOT_IDLE);
    *slot = (TileSlot){.memory = slot->memory, .tile = tile, .state = SLOT_QUEUED};
    TileSlot **end = &readers->queues[urgent ? 0 : 1];
    while (*end)
        end = &(*end)->next;
    *end = slot;
    pthread_mutex_unlock(&readers->mutex);
    pthread_cond_signal(&readers->asked);
}

/* With the mutex held. */
static void slot_await(TileReaders *readers, const TileSlot *slot)
{
    while (slot->state != SLOT_IDLE) {
        double began = clock_seconds();
        pthread_cond_wait(&readers->filled, &readers->mutex);
        readers->totals.stall_seconds += clock_seconds() - began;
    }
}

bool tile_readers_wait(TileReaders *readers, const TileSlot *slot, Error *error)
{
    pthread_mutex_lock(&readers->mutex);
    slot_await(readers, slot);
    bool ok = !readers->failure.kind;
    if (!ok)
        *error = readers->failure;
    pthread_mutex_unlock(&readers->mutex);
    return ok;
}

void tile_readers_cancel(TileReaders *readers, TileSlot *slot)
{
    pthread_mutex_lock(&readers->mutex);
    for (int i = 0; i < COUNT_OF(readers->queues); i++)
        for (TileSlot **link = &readers->queues[i]; slot->state == SLOT_QUEUED && *link; link = &(*link)->next)
            if (*link == slot) {
                *link = slot->next;
                slot->state = SLOT_IDLE;
                break;
            }
    slot_await(readers, slot);
    pthread_mutex_unlock(&readers->mutex);
}

ReadStats tile_readers_stats(TileReaders *readers)
{
    pthread_mutex_lock(&readers->mutex);
    ReadStats totals = readers->totals;
    pthread_mutex_unlock(&readers->mutex);
    return totals;
}
