/* A recipe together with what it names: the model, the tokenizer and the data, checked against each other. */
#pragma once

#include "models/training/recipe.h"

typedef struct {
    Recipe recipe;
    Model model;
    Tokenizer tokenizer;
    Digest curriculum_hash; /* of all that decides the batches and the updates; paths and the layout stay out of it */
} Job;

/* Collective, and changes no file. */
MUST_CHECK bool job_load(Pool *pool, const World *world, const char *path, Names overrides, Job *job, Error *error);
