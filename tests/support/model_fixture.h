/* Trains a test model on made-up batches, on any layout, without recipes or files. */
#pragma once

#include "models/training/step/train_step.h"
#include "tests/support/backends.h"
#include "tests/support/test_models.h"

/* What decides the result. */
typedef struct {
    TestModel model;
    BatchShape batch;
    int64_t seed;
} Problem;

/* What must not. Members left zero mean one rank, one thread, and the whole batch at once. */
typedef struct {
    MeshShape ranks;
    ShardMode shard;
    int64_t micro_batch;
    bool recompute;
    TestBackend backend;
    int threads;
    bool reversed; /* rank 0 is on the last stage */
    bool fast;     /* the one member that does change the result, a little */
} Layout;

typedef struct {
    Problem problem;
    World world;
    Model model;
    Placement place;
    TrainState state;
    Executor executor;
    Batch batch;
} ModelFixture;

const char *layout_describe(Pool *pool, Layout layout);

/* Collective over `part`, which has as many ranks as the layout. */
Placement layout_place(Pool *pool, World *part, const Model *model, Layout layout, Backend **backend);

/* Collective over the first ranks of `world`, as many as the layout has. The others get NULL. */
ModelFixture *rig_open(Pool *pool, const World *world, Problem problem, Layout layout);

/* Rows hold very different numbers of counted targets, and some hold none. */
void rig_fill_batch(ModelFixture *rig, int64_t step);

/* On the batch as it stands, with a clipping limit low enough to bite. */
StepResult rig_train(ModelFixture *rig);
