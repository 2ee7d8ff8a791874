/* The reader threads, and their two queues of slots to fill. */
#include "models/weights/streaming/tile_readers.h"

#include <pthread.h>

enum { STACK_BYTES = 256 * KIB };

enum { QUEUE_URGENT, QUEUE_NORMAL, QUEUE_COUNT };

typedef struct {
    TileReaders *readers;
    pthread_t thread;
    StagingBuffer staging;
} ReaderThread;

struct TileReaders {
    pthread_mutex_t mutex;
    pthread_cond_t submitted, filled;
    TileSlot *queues[QUEUE_COUNT]; /* linked lists, first in, first out */
    bool closing;
    Error failure;
    ReadStats stats;
    ReaderThread threads[TILE_READER_THREADS];
};

TileSlot *tile_slots_alloc(Pool *pool, TileSlotsSize size)
{
    TileSlot *slots = POOL_NEW(pool, TileSlot, size.count);
    char *memory = container_buffer_alloc(pool, size.count * size.slot_bytes);
    for (int64_t i = 0; i < size.count; i++)
        slots[i].memory = memory + i * size.slot_bytes;
    return slots;
}

static bool slot_fill(TileSlot *slot, StagingBuffer *staging, Error *error)
{
    const ShardMap *shard = slot->tile.shard;
    Range rows = slot->tile.rows;
    if (!shard_map_is_zero_copy(shard)) {
        slot->view = tensor_slice_rows(shard->shape, rows);
        slot->view.data = slot->memory;
        return shard_map_read_rows(shard, rows.first, slot->view, staging, error);
    }
    const ShardSegment *segment = shard_map_segment_at(shard, rows.first);
    ContainerRead read = {.tensor = segment->tensor,
                          .rows = {segment->first_stored_row + rows.first - segment->rows.first, rows.count},
                          .columns = shard->columns,
                          .buffer = slot->memory};
    bool ok = container_read_rows(shard->container, &read, error);
    slot->view = read.view;
    staging->bytes_read += read.bytes_read;
    return ok;
}

/* Waits for a queued slot and claims it. Returns NULL once the readers are closing. The mutex must be held. */
static TileSlot *slot_next(TileReaders *readers)
{
    while (!readers->closing && !readers->queues[QUEUE_URGENT] && !readers->queues[QUEUE_NORMAL])
        pthread_cond_wait(&readers->submitted, &readers->mutex);
    TileSlot **queue = &readers->queues[readers->queues[QUEUE_URGENT] ? QUEUE_URGENT : QUEUE_NORMAL];
    TileSlot *slot = readers->closing ? NULL : *queue;
    if (slot) {
        *queue = slot->next;
        slot->state = SLOT_FILLING;
    }
    return slot;
}

static void *reader_run(void *context)
{
    ReaderThread *reader = context;
    TileReaders *readers = reader->readers;
    pthread_mutex_lock(&readers->mutex);
    for (TileSlot *slot = slot_next(readers); slot; slot = slot_next(readers)) {
        pthread_mutex_unlock(&readers->mutex);
        Error error;
        reader->staging.bytes_read = 0;
        bool ok = slot_fill(slot, &reader->staging, &error);
        pthread_mutex_lock(&readers->mutex);
        if (!ok && !readers->failure.kind)
            readers->failure = error;
        readers->stats.bytes_read += reader->staging.bytes_read;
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
    pthread_cond_broadcast(&readers->submitted);
    pthread_mutex_unlock(&readers->mutex);
    for (int i = 0; i < TILE_READER_THREADS; i++)
        pthread_join(readers->threads[i].thread, NULL);
}

TileReaders *tile_readers_start(Pool *pool, int64_t staging_bytes)
{
    TileReaders *readers = POOL_NEW(pool, TileReaders, 1);
    *readers = (TileReaders){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};
    pthread_attr_t attributes;
    ASSERT(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    for (ReaderThread *reader = readers->threads; reader < readers->threads + TILE_READER_THREADS; reader++) {
        *reader =
            (ReaderThread){.readers = readers, .staging = {container_buffer_alloc(pool, staging_bytes), staging_bytes}};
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
    TileSlot **end = &readers->queues[urgent ? QUEUE_URGENT : QUEUE_NORMAL];
    while (*end)
        end = &(*end)->next;
    *end = slot;
    pthread_mutex_unlock(&readers->mutex);
    pthread_cond_signal(&readers->submitted);
}

/* The mutex must be held. */
static void slot_wait(TileReaders *readers, const TileSlot *slot)
{
    while (slot->state != SLOT_IDLE) {
        double start = clock_seconds();
        pthread_cond_wait(&readers->filled, &readers->mutex);
        readers->stats.stall_seconds += clock_seconds() - start;
    }
}

bool tile_readers_wait(TileReaders *readers, const TileSlot *slot, Error *error)
{
    pthread_mutex_lock(&readers->mutex);
    slot_wait(readers, slot);
    bool ok = !readers->failure.kind;
    if (!ok)
        *error = readers->failure;
    pthread_mutex_unlock(&readers->mutex);
    return ok;
}

static void queue_remove(TileSlot **queue, TileSlot *slot)
{
    TileSlot **link = queue;
    while (*link && *link != slot)
        link = &(*link)->next;
    if (*link) {
        *link = slot->next;
        slot->state = SLOT_IDLE;
    }
}

void tile_readers_cancel(TileReaders *readers, TileSlot *slot)
{
    pthread_mutex_lock(&readers->mutex);
    for (int i = 0; i < QUEUE_COUNT && slot->state == SLOT_QUEUED; i++)
        queue_remove(&readers->queues[i], slot);
    slot_wait(readers, slot);
    pthread_mutex_unlock(&readers->mutex);
}

ReadStats tile_readers_stats(TileReaders *readers)
{
    pthread_mutex_lock(&readers->mutex);
    ReadStats stats = readers->stats;
    pthread_mutex_unlock(&readers->mutex);
    return stats;
}
