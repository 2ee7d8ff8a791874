/* A recipe together with what it names: the model, the tokenizer and the data, checked against each other. */
#pragma once

#include "models/training/config/recipe.h"
#include "models/weights/assets/model_assets.h"

typedef struct {
    Recipe recipe;
    Model model;
    const Model **stage_models; /* the same, but for what each stage of the curriculum overrides */
    ModelSource source;         /* if the recipe starts from one */
    Model pretrained_part;      /* the part of the model that comes from there: all but a classifier's new head */
    ModelAssets assets;
    Digest curriculum_hash; /* of all that decides the batches and the updates; paths and the layout stay out of it */
    bool model_only;        /* it has only its recipe and its models */
} TrainJob;

/* Collective, and changes no file but those of the hub's cache and the token caches. */
MUST_CHECK bool job_load(Pool *pool, Log *log, const World *world, const char *path, StringList overrides,
                         TrainJob *job, Error *error);

/* The same for a job whose recipe has been read. */
MUST_CHECK bool job_resolve(Pool *pool, Log *log, const World *world, TrainJob *job, Error *error);

/* In place of that, enough to plan for a machine that has the data and the tokenizer, where this one may not. */
MUST_CHECK bool job_resolve_model_only(Pool *pool, Log *log, const World *world, TrainJob *job, Error *error);

/* It needs no more of the data and the tokenizer than their sizes and digests, which a manifest has too. */
Digest job_curriculum_hash(Pool *pool, const TrainJob *job);
