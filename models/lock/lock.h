/* A lock file (minx.lock) makes a result reproducible. It records what the result depends on besides its recipe: the
 * build, and for a model or a run the digests of its inputs. A lock is a JSON object that the pool owns. */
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

/* What every function that makes or checks a lock needs. */
typedef struct {
    Pool *pool;
    Log *log;
    const World *world;
    const Backend *backend;
} LockContext;

/* Returns the versions of the source, the compiler, the libraries and the operators. */
json_t *lock_of_build(LockContext context);

/* Locks a model for inference. It reads all of the weights, or leaves them out if `source` is NULL. Collective. */
MUST_CHECK bool lock_of_model(LockContext context, const ModelSource *source, const Model *model,
                              const ModelAssets *assets, json_t **lock, Error *error);

/* Returns the sections that the locks of models and of runs share: the build, the config, the tokenizer and the image
 * processor. */
json_t *lock_of_inputs(LockContext context, LockSubject subject, const Model *model, const ModelAssets *assets);

/* Computes a lock's section for the weights. It first checks a checkpoint's files, unless they are `verified` already.
 * Collective. */
MUST_CHECK bool lock_hash_weights(LockContext context, const ModelSource *source, const Model *model, bool verified,
                                  json_t **weights, Error *error);

/* Computes the section for the base of a model that has an adapter. `source` is the adapter or the base. Collective. */
MUST_CHECK bool lock_hash_base(LockContext context, const ModelSource *source, const Model *model, json_t **base,
                               Error *error);
