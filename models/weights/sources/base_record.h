/* A LoRA checkpoint holds no base. Its manifest records one under `base`: where it was, its config, and the digest of
 * its weights. So the base may move, or be split or stored otherwise, but no value in it may change. */
#pragma once

#include "models/weights/sources/source.h"

#define BASE_KEY "base"

/* In a LoRA run's folder: hard links to a base that is a checkpoint, which its own run may prune. */
#define BASE_PIN_FOLDER ".minx-base"

/* Makes the name of a base that is a run that of its checkpoint, since the run may go on. */
void base_pin_name(Pool *pool, ModelSource *base);

/* Opens the base that a checkpoint records. */
MUST_CHECK bool base_record_open(Pool *pool, Log *log, const Checkpoint *checkpoint, ModelSource *base, Error *error);

/* Returns the digest of the index or manifest that lists the digests of a source's files, or NULL if it has none. */
const char *source_index_digest(const ModelSource *source);

/* These take a base that is matched and verified, and are collective. A process reads the weights for their digest at
 * most once, each rank some rows of every tensor. */
MUST_CHECK bool base_digest(Log *log, const World *world, const ModelSource *base, Digest *digest, Error *error);

/* Fails unless `base` is the one that the checkpoint records. */
MUST_CHECK bool base_record_check(Log *log, const World *world, const Checkpoint *checkpoint, const ModelSource *base,
                                  Error *error);

/* Reads the weights again, and fails unless they still have the digest that base_digest gave. */
MUST_CHECK bool base_check_unchanged(Log *log, const World *world, const ModelSource *base, Error *error);

/* Returns a manifest's record, as a new object. */
json_t *base_record_write(const ModelSource *base, Digest digest);
