/* The data loader's prefetch thread, which fills one of two batches while the other is in use. */
#include "data/data_loader.h"

#include <pthread.h>
#include <semaphore.h>

#include "parallel/axes/data_parallel.h"

typedef struct {
    Batch batch;
    Digest digest;
    bool ok;
    Error error;
} BatchSlot;

struct DataLoader {
    const World *world;
    const BatchSampler *sampler;
    Mesh mesh;
    BatchShape shape;
    int64_t step, end;  /* `step` is the one that is being prefetched */
    BatchSlot slots[2]; /* by the step's parity */
    bool has_thread, closing;
    pthread_t thread;
    sem_t requested, ready;
};

static Range rows_to_read(const DataLoader *loader, int64_t sequences)
{
    return loader->world->rank == 0 ? (Range){0, sequences} : dp_local_sequences(&loader->mesh, sequences);
}

static void slot_count_trained_tokens(const DataLoader *loader, BatchSlot *slot)
{
    slot->batch.is_partial = false;
    slot->batch.trained_tokens = loader->world->rank == 0 ? batch_count_trained_tokens(&slot->batch) : 0;
    slot->batch.is_partial = true;
}

static void step_read(DataLoader *loader)
{
    BatchSlot *slot = &loader->slots[loader->step % 2];
    slot->batch.shape = loader->shape;
    slot->ok = batch_sampler_fill(loader->sampler, loader->step, rows_to_read(loader, loader->shape.batch_size),
                                  &slot->batch, &slot->error);
    slot_count_trained_tokens(loader, slot);
    if (loader->world->rank == 0)
        slot->digest = batch_digest(&slot->batch);
}

static void semaphore_wait(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue; /* after a signal */
}

static void *prefetch_thread(void *object)
{
    DataLoader *loader = object;
    /* On waking, a SCHED_BATCH thread does not take the core from the one that woke it, for which all others wait. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    for (;;) {
        semaphore_wait(&loader->requested);
        if (loader->closing)
            return NULL;
        step_read(loader);
        sem_post(&loader->ready);
    }
}

static void data_loader_close(void *object)
{
    DataLoader *loader = object;
    if (loader->step < loader->end)
        semaphore_wait(&loader->ready);
    loader->closing = true;
    sem_post(&loader->requested);
    pthread_join(loader->thread, NULL);
}

DataLoader *data_loader_open(Pool *pool, const World *world, const Mesh *mesh, const BatchSampler *sampler, Range steps)
{
    const CurriculumStage *stage =
        &sampler->curriculum->stages[curriculum_locate(sampler->curriculum, steps.first).stage];
    DataLoader *loader = POOL_NEW(pool, DataLoader, 1);
    *loader = (DataLoader){.world = world,
                           .sampler = sampler,
                           .mesh = *mesh,
                           .shape = stage_batch_shape(stage, sampler->dataset),
                           .step = steps.first,
                           .end = range_end(steps)};
    for (int i = 0; i < COUNT_OF(loader->slots); i++)
        loader->slots[i].batch = batch_create(pool, loader->shape);
    sem_init(&loader->requested, 0, steps.count > 0);
    sem_init(&loader->ready, 0, 0);
    loader->has_thread = tables_allow_threads() && pthread_create(&loader->thread, NULL, prefetch_thread, loader) == 0;
    if (loader->has_thread)
        pool_defer(pool, data_loader_close, loader);
    return loader;
}

/* One all-reduce spreads the number of trained tokens, or INT64_MAX if a rank has failed. */
static bool slot_publish(const DataLoader *loader, BatchSlot *slot, const Batch **batch, Error *error)
{
    *batch = &slot->batch;
    slot->batch.trained_tokens = world_max(loader->world, slot->ok ? slot->batch.trained_tokens : INT64_MAX);
    if (slot->batch.trained_tokens < INT64_MAX)
        return true;
    *error = slot->error;
    return world_all_ok(loader->world, slot->ok, error);
}

bool data_loader_next(DataLoader *loader, const Batch **batch, Digest *digest, Error *error)
{
    ASSERT(loader->step < loader->end);
    if (loader->has_thread)
        semaphore_wait(&loader->ready);
    else
        step_read(loader);
    BatchSlot *slot = &loader->slots[loader->step % 2];
    loader->step++;
    *digest = slot->digest;
    /* The next read starts only afterwards, since on a busy core it would hold the exchange up. */
    bool ok = slot_publish(loader, slot, batch, error);
    if (loader->step < loader->end)
        sem_post(&loader->requested);
    return ok;
}

bool data_loader_read_validation(DataLoader *loader, const int64_t *row_indices, int64_t count, const Batch **batch,
                                 Error *error)
{
    const Dataset *dataset = loader->sampler->dataset;
    /* This is the slot of the step that has just been trained, which the prefetch thread leaves alone. */
    BatchSlot *slot = &loader->slots[(loader->step + 1) % 2];
    slot->batch.shape.batch_size = count;
    slot->ok = true;
    Range rows = rows_to_read(loader, slot->batch.shape.batch_size);
    for (int64_t row = rows.first; slot->ok && row < range_end(rows); row++)
        slot->ok = dataset_fill_validation_row(dataset, row_indices[row], &slot->batch, row, &slot->error);
    slot_count_trained_tokens(loader, slot);
    return slot_publish(loader, slot, batch, error);
}
