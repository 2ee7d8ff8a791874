/* Trains a test model on made-up batches, on any layout, without recipes or files. */
#pragma once

#include "models/training/step/train_step.h"
#include "tests/support/backends.h"
#include "tests/support/test_models.h"

/* A problem has all that decides the result. */
typedef struct {
    TestModel model;
    BatchShape batch;
    int64_t seed;
    const ModelSource *base; /* if set, a model with LoRA reads its base from this, which is matched and verified */
} TestProblem;

/* A layout has all that must not change it. Members left zero mean one rank, one thread, and the whole batch at once.
 */
typedef struct {
    MeshShape mesh;
    ShardMode shard;
    int64_t micro_batch;
    ActivationCheckpointMode recompute; /* auto stands for none */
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

/* Opens the layout's backend, and places the model. It is collective over `part`, which has the layout's ranks. */
Placement layout_placement(Pool *pool, World *part, const Model *model, TestLayout layout, Backend **backend);

/* Initialises a model for training. It is collective over as many ranks of `world` as the layout has; the rest get
 * NULL. */
ModelFixture *model_fixture_open(Pool *pool, const World *world, TestProblem problem, TestLayout layout);

/* Draws a step's batch. The rows' loss masks cover very different numbers of tokens, and some cover none. */
void model_fixture_fill_batch(ModelFixture *fixture, int64_t step);

/* Trains one step on that batch, with a clipping norm low enough to apply. */
StepResult model_fixture_train(ModelFixture *fixture);
