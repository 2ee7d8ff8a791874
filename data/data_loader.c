/* The data loader's prefetch thread, which fills one of two batches while the other is in use. */
#include "data/data_loader.h"

#include <pthread.h>
#include <semaphore.h>

#include "data/batch_digest.h"
#include "parallel/axes/data_parallel.h"

/* What the ranks add up about a batch. */
typedef struct {
    RowHashSum row_hashes;
    int64_t trained_tokens, failed_ranks;
} BatchTotals;

typedef struct {
    Batch batch;
    BatchTotals totals;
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

/* Several ranks may hold the same rows, and only the first of them adds those to the totals. */
static bool rank_counts_its_rows(const Mesh *mesh)
{
    return mesh->tensor.index == 0 && mesh->context.index == 0 && mesh->pipeline.index == 0;
}

static void slot_begin(const DataLoader *loader, BatchSlot *slot, int64_t batch_size)
{
    slot->batch.shape.batch_size = batch_size;
    slot->batch.rows = dp_local_sequences(&loader->mesh, batch_size);
    slot->totals = (BatchTotals){0};
    slot->ok = true;
}

static void step_read(DataLoader *loader)
{
    BatchSlot *slot = &loader->slots[loader->step % 2];
    slot_begin(loader, slot, loader->shape.batch_size);
    slot->ok = batch_sampler_fill(loader->sampler, loader->step, &slot->batch, &slot->error);
    if (rank_counts_its_rows(&loader->mesh)) {
        slot->totals.row_hashes = batch_hash_rows(&slot->batch);
        slot->totals.trained_tokens = batch_count_local_trained_tokens(&slot->batch);
    }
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
    const CurriculumStage *stage = curriculum_stage_at(sampler->curriculum, steps.first);
    DataLoader *loader = POOL_NEW(pool, DataLoader, 1);
    *loader = (DataLoader){.world = world,
                           .sampler = sampler,
                           .mesh = *mesh,
                           .shape = stage_batch_shape(stage, sampler->dataset),
                           .step = steps.first,
                           .end = range_end(steps)};
    for (int i = 0; i < COUNT_OF(loader->slots); i++)
        loader->slots[i].batch =
            batch_create_rows(pool, loader->shape, dp_local_sequences(mesh, loader->shape.batch_size));
    sem_init(&loader->requested, 0, steps.count > 0);
    sem_init(&loader->ready, 0, 0);
    loader->has_thread = tables_allow_threads() && pthread_create(&loader->thread, NULL, prefetch_thread, loader) == 0;
    if (loader->has_thread)
        pool_defer(pool, data_loader_close, loader);
    return loader;
}

static void totals_add(void *left, const void *right, int64_t bytes)
{
    (void)bytes;
    BatchTotals *total = left;
    const BatchTotals *part = right;
    row_hash_sum_add(&total->row_hashes, part->row_hashes);
    total->trained_tokens += part->trained_tokens;
    total->failed_ranks += part->failed_ranks;
}

static bool slot_publish(const DataLoader *loader, BatchSlot *slot, const Batch **batch, Error *error)
{
    slot->totals.failed_ranks = !slot->ok;
    world_all_reduce(loader->world, &slot->totals, sizeof slot->totals, totals_add);
    slot->batch.trained_tokens = slot->totals.trained_tokens;
    *batch = &slot->batch;
    if (!slot->totals.failed_ranks)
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
    /* The next read starts only afterwards, since on a busy core it would hold the exchange up. */
    bool ok = slot_publish(loader, slot, batch, error);
    *digest = row_hash_sum_digest(slot->totals.row_hashes);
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
    slot_begin(loader, slot, count);
    Range rows = slot->batch.rows;
    for (int64_t row = 0; slot->ok && row < rows.count; row++)
        slot->ok = dataset_fill_validation_row(dataset, row_indices[rows.first + row], &slot->batch, row, &slot->error);
    if (rank_counts_its_rows(&loader->mesh))
        slot->totals.trained_tokens = batch_count_local_trained_tokens(&slot->batch);
    return slot_publish(loader, slot, batch, error);
}
