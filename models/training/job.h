/* A recipe together with what it names: the model, the tokenizer and the data, checked against each other. */
#pragma once

#include "models/training/recipe.h"
#include "models/weights/companions.h"

typedef struct {
    Recipe recipe;
    Model model;
    ModelSource source; /* if the recipe starts from one */
    Companions companions;
    Digest curriculum_hash; /* of all that decides the batches and the updates; paths and the layout stay out of it */
} Job;

/* Collective, and changes no file but those of the hub's cache and the token caches. */
MUST_CHECK bool job_load(Pool *pool, Log *log, const World *world, const char *path, Names overrides, Job *job,
                         Error *error);
