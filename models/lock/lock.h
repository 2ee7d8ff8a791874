/* A lock records what a result depends on besides its recipe: the build, and for a model or a run the digests of its
 * inputs (docs/locks.md). Locks are JSON objects that the pool owns. */
#pragma once

#include "models/weights/assets/model_assets.h"

#define LOCK_FILE "minx.lock"

enum { LOCK_FORMAT_VERSION = 1 };

typedef enum {
    LOCK_OF_BUILD,
    LOCK_OF_MODEL,
    LOCK_OF_RUN,
} LockSubject;

extern const char *const lock_subject_names[];

/* Where a lock is made. */
typedef struct {
    Pool *pool;
    Log *log;
    const World *world;
    const Backend *backend;
} LockContext;

json_t *lock_of_build(LockContext site);

/* Collective. It reads all of the weights, or leaves them out if `source` is NULL. */
MUST_CHECK bool lock_of_model(LockContext site, const ModelSource *source, const Model *model,
                              const ModelAssets *companions, json_t **lock, Error *error);

/* What the locks of models and of runs share: all but weights and data, and the weights. Reading those is collective,
 * and first checks a checkpoint's files unless they are `verified`. */
json_t *lock_of_inputs(LockContext site, LockSubject subject, const Model *model, const ModelAssets *companions);
MUST_CHECK bool lock_hash_weights(LockContext site, const ModelSource *source, const Model *model, bool verified,
                                  json_t **weights, Error *error);
