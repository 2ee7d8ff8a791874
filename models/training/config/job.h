/* A training job: a recipe together with what it names (the model, the tokenizer and the data), all opened and checked
 * against each other. */
#pragma once

#include "core/number.h"
#include "models/training/config/eval_prompts.h"
#include "models/training/config/recipe.h"
#include "models/weights/assets/model_assets.h"

typedef struct {
    Recipe recipe;
    Model model;
    const Model **stage_models; /* [curriculum stage]: the model with that stage's overrides, such as a RoPE scaling */
    ModelSource source;         /* the pretrained model, if the recipe has `model.from` */
    Model pretrained_part;      /* the part of the model that is loaded from there: all but a classifier's new head */
    NumberText initial_fingerprint; /* of the state that begins with that part; empty unless it was needed */
    ModelAssets assets;
    EvalPrompts eval_prompts;
    Tokens added_token_ids;    /* of the recipe's `model.add_tokens`; empty until the tokenizer is open */
    const json_t *locked_data; /* on rank 0, the `data` of a lock that the job will be compared with; or NULL */
    const Checkpoint *base_recorded_in; /* a replay's checkpoint of a LoRA run, whose base the job must have; or NULL */
    Digest curriculum_hash; /* covers all that decides the batches and the updates, but no path and no layout */
    bool model_only;        /* the tokenizer and the data have not been opened */
    bool is_dry_run;        /* it will only be planned, so LoRA needs no base, and no weights are downloaded */
} TrainJob;

/* Collective. Reads a recipe and resolves it. It changes no file but those of the hub's cache and the token caches. */
MUST_CHECK bool job_load(Pool *pool, Log *log, const World *world, const char *path, StringList overrides,
                         TrainJob *job, Error *error);

/* Collective. Opens all that `job->recipe` names, and checks that every rank has found the same. */
MUST_CHECK bool job_resolve(Pool *pool, Log *log, const World *world, TrainJob *job, Error *error);

/* Collective. Opens only the model, which is enough to plan for another machine that has the tokenizer and the data. */
MUST_CHECK bool job_resolve_model_only(Pool *pool, Log *log, const World *world, TrainJob *job, Error *error);

/* Computes `curriculum_hash`. Of the data and the tokenizer it needs only the sizes and digests in a manifest. */
Digest job_curriculum_hash(Pool *pool, const TrainJob *job);
