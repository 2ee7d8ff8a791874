/* A recipe's settings. Reading one checks every key and touches no data. */
#pragma once

#include "data/dataset.h"
#include "models/nn/numerics.h"
#include "models/training/step/train_state.h"
#include "optim/adamw.h"
#include "optim/curriculum.h"

typedef enum {
    ACTIVATION_CHECKPOINT_AUTO,
    ACTIVATION_CHECKPOINT_NONE,
    ACTIVATION_CHECKPOINT_FULL,
} ActivationCheckpointMode;

typedef struct {
    MeshShape mesh;
    int64_t micro_batch_size;
    ShardMode shard;
    ActivationCheckpointMode activation_checkpointing;
} ParallelConfig;

extern const char *const shard_names[];
extern const char *const activation_checkpoint_names[];
extern const Field parallel_fields[];

typedef struct {
    int64_t every;
    double every_minutes;
    int64_t keep;
} CheckpointConfig;

typedef struct {
    int64_t every;
    int64_t max_sequences;
} ValidationConfig;

typedef struct {
    const char *output;
    const char *fork; /* a checkpoint or a run, or NULL */
    int64_t seed;
    NumericsChoice numerics;
    const char *from;      /* the model to start from, or NULL */
    const Node *config;    /* with `from`, the keys to override, or NULL */
    const Node *freeze;    /* as freezing.h takes it */
    const char *tokenizer; /* NULL for the model's own */
    Dataset data;
    Curriculum curriculum;
    OptimizerConfig optimizer;
    ParallelConfig parallel;
    const char *hardware; /* a profile, or NULL */
    CheckpointConfig checkpoint;
    ValidationConfig validation;

    const Node *root, *model_node, *data_node, *curriculum_node, *optimizer_node;
} Recipe;

/* Each of `overrides` is "path=value", with the value in YAML. */
MUST_CHECK bool recipe_load(Pool *pool, const char *path, StringList overrides, Recipe *recipe, Error *error);

/* From a document whose model config is already a map, as in a manifest. */
MUST_CHECK bool recipe_read(Pool *pool, const Node *root, Recipe *recipe, Error *error);

/* A recipe that gives the same run from any folder, with every default written out. Its stages must be resolved.
 * `forked_from` is as in a manifest, or NULL. */
json_t *recipe_write(const Recipe *recipe, json_t *config, const json_t *forked_from);

/* Puts before an error the place where a dotted key was written, or else the nearest map that would hold it. */
void recipe_locate_error(const Recipe *recipe, const char *key, Error *error);

/* The recipe's `parallel`, with the keys that one of its stages overrides. */
ParallelConfig recipe_parallel(const Recipe *recipe, const CurriculumStage *stage);

/* As recipe_locate_error, for a key of that or with NULL for all of it. */
void recipe_locate_parallel_error(const Recipe *recipe, const CurriculumStage *stage, const char *key, Error *error);

/* Applies the KEY=VALUE of a --set to a recipe's tree, or to a part of one. */
MUST_CHECK bool recipe_override(Pool *pool, Node *root, const char *override, Error *error);
