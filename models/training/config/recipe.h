/* A recipe is the YAML file that configures a training run; docs/reference/recipes.md describes its keys. Reading one
 * checks every key and touches no data. */
#pragma once

#include "data/dataset.h"
#include "models/nn/lora.h"
#include "models/nn/micro_batch.h"
#include "models/nn/numerics.h"
#include "models/training/step/train_state.h"
#include "optim/adamw.h"
#include "optim/curriculum.h"

/* The recipe's `parallel`. A member that is 0 is `auto`, and the planner chooses it. */
typedef struct {
    MeshShape mesh;
    int64_t micro_batch_size;
    ShardMode shard;
    ActivationCheckpointMode activation_checkpointing;
} ParallelConfig;

extern const char *const shard_names[];
extern const char *const activation_checkpoint_names[];
extern const Field parallel_fields[];

/* The recipe's `checkpoint`. An interval of 0 is off. */
typedef struct {
    int64_t every; /* in steps */
    double every_minutes;
    int64_t keep;
} CheckpointConfig;

/* The recipe's `eval`. Validation also runs at the end of each curriculum stage. */
typedef struct {
    int64_t every;         /* in steps, or 0 */
    int64_t max_sequences; /* 0 for all */
    int64_t patience;      /* in evaluations, for early stopping; or 0 */
    const Node *prompts;   /* or NULL */
    int64_t max_tokens;    /* of a reply to one; 0 for the default */
} ValidationConfig;

typedef struct {
    const char *output;
    const char *fork; /* a checkpoint or a run, or NULL */
    int64_t seed;
    NumericsChoice numerics;
    const char *from;       /* the pretrained model to fine-tune, or NULL */
    const char *base;       /* where `from` is an adapter: its base, or NULL for the one that it names */
    const Node *config;     /* the model's config; with `from`, only the keys to override, or NULL */
    const Node *freeze;     /* the patterns for model_freeze, or NULL */
    const LoraConfig *lora; /* NULL to train the model's own weights */
    StringList add_tokens;  /* the special tokens that the tokenizer gains */
    const char *tokenizer;  /* NULL for the model's own */
    Dataset data;
    Curriculum curriculum;
    OptimizerConfig optimizer;
    ParallelConfig parallel;
    const char *hardware; /* the hardware profile to plan for, or NULL */
    CheckpointConfig checkpoint;
    ValidationConfig validation;

    const Node *root, *model_node, *lora_node, *add_tokens_node, *data_node, *curriculum_node, *optimizer_node;
} Recipe;

/* Reads a recipe's file. Each of `overrides` is the KEY=VALUE of a --set. */
MUST_CHECK bool recipe_load(Pool *pool, const char *path, StringList overrides, Recipe *recipe, Error *error);

/* Reads a recipe from a document in which `model.config` is a map and not a path, as in a manifest. */
MUST_CHECK bool recipe_read(Pool *pool, const Node *root, Recipe *recipe, Error *error);

/* Applies the KEY=VALUE of a --set to a recipe's document, or to a part of one. */
MUST_CHECK bool recipe_override(Pool *pool, Node *root, const char *override, Error *error);

/* Returns, as a new object, a recipe that gives the same run from any folder, with every default written out. The
 * curriculum must have been resolved. `config` is the model's, and `forked_from` is as in a manifest, or NULL. */
json_t *recipe_write(const Recipe *recipe, json_t *config, const json_t *forked_from);

/* Returns the recipe's `parallel` with a curriculum stage's overrides. */
ParallelConfig recipe_parallel(const Recipe *recipe, const CurriculumStage *stage);

/* Prefixes an error with the file and line of a dotted key, or else of the nearest map that would hold it. */
void recipe_locate_error(const Recipe *recipe, const char *key, Error *error);

/* Does the same for a key of the stage's `parallel` or else the recipe's. A NULL key means the whole map. */
void recipe_locate_parallel_error(const Recipe *recipe, const CurriculumStage *stage, const char *key, Error *error);
