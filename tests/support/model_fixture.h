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
} TestProblem;

/* What must not. Members left zero mean one rank, one thread, and the whole batch at once. */
typedef struct {
    MeshShape mesh;
    ShardMode shard;
    int64_t micro_batch;
    bool activation_checkpointing;
    TestBackend backend;
    int threads;
    bool reversed; /* rank 0 is on the last stage */
    bool fast;     /* the one member that does change the result, a little */
} TestLayout;

typedef struct {
    TestProblem problem;
    World world;
    Model model;
    Placement placement;
    TrainState state;
    Executor executor;
    Batch batch;
} ModelFixture;

const char *layout_describe(Pool *pool, TestLayout layout);

/* Collective over `part`, which has as many ranks as the layout. */
Placement layout_placement(Pool *pool, World *part, const Model *model, TestLayout layout, Backend **backend);

/* Collective over the first ranks of `world`, as many as the layout has. The others get NULL. */
ModelFixture *model_fixture_open(Pool *pool, const World *world, TestProblem problem, TestLayout layout);

/* Rows hold very different numbers of counted targets, and some hold none. */
void model_fixture_fill_batch(ModelFixture *fixture, int64_t step);

/* On the batch as it stands, with a clipping limit low enough to bite. */
StepResult model_fixture_train(ModelFixture *fixture);
