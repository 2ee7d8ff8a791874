#include "data/data_loader.h"

#include <pthread.h>
#include <semaphore.h>

#include "parallel/axes/data_parallel.h"

typedef struct {
    Batch batch;
    Digest digest;
    bool ok;
    Error error;
} Slot;

struct DataLoader {
    const World *world;
    const BatchSampler *sampler;
    Mesh mesh;
    BatchShape shape;
    int64_t step, end; /* the step that is read ahead */
    Slot slots[2];     /* by the step's parity */
    bool has_thread, closing;
    pthread_t thread;
    sem_t asked, answered;
};

static Range rows_to_read(const DataLoader *feed, int64_t sequences)
{
    return feed->world->rank == 0 ? (Range){0, sequences} : dp_local_sequences(&feed->mesh, sequences);
}

static void slot_count(const DataLoader *feed, Slot *slot)
{
    slot->batch.is_partial = false;
    slot->batch.trained_tokens = feed->world->rank == 0 ? batch_count_trained_tokens(&slot->batch) : 0;
    slot->batch.is_partial = true;
}

static void step_read(DataLoader *feed)
{
    Slot *slot = &feed->slots[feed->step % 2];
    slot->batch.shape = feed->shape;
    slot->ok = batch_sampler_fill(feed->sampler, feed->step, rows_to_read(feed, feed->shape.batch_size), &slot->batch,
                                  &slot->error);
    slot_count(feed, slot);
    if (feed->world->rank == 0)
        slot->digest = batch_digest(&slot->batch);
}

static void semaphore_wait(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue; /* after a signal */
}

static void *feed_run(void *object)
{
    DataLoader *feed = object;
    /* On waking, such a thread does not take the core from the one that woke it, for which all others wait. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    for (semaphore_wait(&feed->asked); !feed->closing; semaphore_wait(&feed->asked)) {
        step_read(feed);
        sem_post(&feed->answered);
    }
    return NULL;
}

static void feed_close(void *object)
{
    DataLoader *feed = object;
    if (feed->step < feed->end)
        semaphore_wait(&feed->answered);
    feed->closing = true;
    sem_post(&feed->asked);
    pthread_join(feed->thread, NULL);
}

DataLoader *data_loader_open(Pool *pool, const World *world, const Mesh *mesh, const BatchSampler *sampler, Range steps)
{
    const CurriculumStage *stage =
        &sampler->curriculum->stages[curriculum_locate(sampler->curriculum, steps.first).stage];
    DataLoader *feed = POOL_NEW(pool, DataLoader, 1);
    *feed = (DataLoader){.world = world,
                         .sampler = sampler,
                         .mesh = *mesh,
                         .shape = stage_batch_shape(stage, sampler->dataset),
                         .step = steps.first,
                         .end = range_end(steps)};
    for (int i = 0; i < COUNT_OF(feed->slots); i++)
        feed->slots[i].batch = batch_create(pool, feed->shape);
    sem_init(&feed->asked, 0, steps.count > 0);
    sem_init(&feed->answered, 0, 0);
    feed->has_thread = tables_allow_threads() && pthread_create(&feed->thread, NULL, feed_run, feed) == 0;
    if (feed->has_thread)
        pool_defer(pool, feed_close, feed);
    return feed;
}

/* One exchange spreads the count, or the news of a failure. */
static bool slot_share(const DataLoader *feed, Slot *slot, const Batch **batch, Error *error)
{
    *batch = &slot->batch;
    slot->batch.trained_tokens = world_max(feed->world, slot->ok ? slot->batch.trained_tokens : INT64_MAX);
    if (slot->batch.trained_tokens < INT64_MAX)
        return true;
    *error = slot->error;
    return world_all_ok(feed->world, slot->ok, error);
}

bool data_loader_next(DataLoader *feed, const Batch **batch, Digest *digest, Error *error)
{
    ASSERT(feed->step < feed->end);
    if (feed->has_thread)
        semaphore_wait(&feed->answered);
    else
        step_read(feed);
    Slot *slot = &feed->slots[feed->step++ % 2];
    *digest = slot->digest;
    /* The next read starts only afterwards, since on a busy core it would hold the exchange up. */
    bool ok = slot_share(feed, slot, batch, error);
    if (feed->step < feed->end)
        sem_post(&feed->asked);
    return ok;
}

bool data_loader_read_validation(DataLoader *feed, const int64_t *windows, int64_t count, const Batch **batch,
                                 Error *error)
{
    const Dataset *dataset = feed->sampler->dataset;
    Slot *slot = &feed->slots[(feed->step + 1) % 2];
    slot->batch.shape.batch_size = count;
    slot->ok = true;
    Range rows = rows_to_read(feed, slot->batch.shape.batch_size);
    for (int64_t row = rows.first; slot->ok && row < range_end(rows); row++)
        slot->ok = dataset_fill_validation_row(dataset, windows[row], &slot->batch, row, &slot->error);
    slot_count(feed, slot);
    return slot_share(feed, slot, batch, error);
}
