/* What users call MODEL: a Hugging Face folder or hub name, a file of weights, a container, a checkpoint, or a run's
 * folder for its newest. Opening reads the config alone, so that a plan needs no weights. */
#pragma once

#include "core/log.h"
#include "core/sha256.h"
#include "models/families/schemas/schema.h"
#include "models/weights/checkpoint/manifest.h"
#include "models/weights/container/container.h"
#include "models/weights/formats/tensor_file.h"

#define CONFIG_FILE "config.json"

typedef struct {
    const char *name;     /* an absolute path, or a hub name */
    const char *revision; /* of a hub name; otherwise NULL */
    const char *folder;   /* where its config and its tokenizer lie */
    const char *path;     /* of its weights */
    const Node *config;
    Checkpoint checkpoint; /* without a manifest, unless it is one */
    Container *container;  /* NULL unless it is one */

    /* Once the weights are open. */
    Schema schema;
    const StoredTensor **hf_tensors; /* for each of the schema's tensors, if the files are transformers' */
    StoredType *stored_types;        /* of each; for a converted model, the type that it came in */
    Digest *stamp;                   /* of a checkpoint's files, from before they were verified */
} ModelSource;

/* A path is relative to `base`, and wins over a hub name. `config` names a config in place of the model's own, or is
 * NULL. */
MUST_CHECK bool source_open(Pool *pool, Log *log, const char *base, const char *name, const char *config,
                            ModelSource *source, Error *error);

/* A config's file, or the one in a folder. */
MUST_CHECK bool hf_config_load(Pool *pool, const char *path, Node **config, Error *error);

/* The folder that `name` stands for, without its weights, or the file that it names. */
MUST_CHECK bool source_locate(Pool *pool, Log *log, const char *base, const char *name, ModelSource *source,
                              Error *error);

/* Whether what has been located is a container, a checkpoint or a run, whose files count only once source_open has
 * checked them. */
bool source_has_digests(const ModelSource *source);

/* Collective. For a name on the hub, that of the commit that rank 0 finds, so that no two ranks take different ones.
 * Any other name comes back as it is, and so does one that fails, for source_open to report. */
const char *source_pin_revision(Pool *pool, Log *log, const World *world, const char *base, const char *name);

/* Whether it is a checkpoint with the byte tokenizer. */
bool source_uses_byte_tokenizer(const ModelSource *source);

/* A name that opens this very model from any folder. */
const char *source_pinned_name(Pool *pool, const ModelSource *source);

/* Weights in transformers' files, which are downloaded if need be. */
MUST_CHECK bool source_open_hf_weights(Pool *pool, Log *log, const ModelSource *source, TensorFile *file, Error *error);

/* Downloads them if need be, and checks that they are all of the model's tensors and no others. */
MUST_CHECK bool source_match_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error);

/* The same, and a container is verified, so that they can be read. */
MUST_CHECK bool source_open_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error);

/* The floating type that a config gives its model. */
StoredType hf_config_dtype(const Node *config, StoredType unnamed);

/* For a plan: matches weights that are at hand, and takes any others to have the shapes and the type that the
 * source's config names. */
MUST_CHECK bool source_assume_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error);

/* Collective. Checks the digests of a checkpoint or a container, or the checksums of matched files that have any. */
MUST_CHECK bool source_verify(Pool *pool, Log *log, const World *world, const ModelSource *source, Error *error);

/* What a checkpoint or a container says of the types that its tensors had in transformers' files; or NULL. */
const Node *source_recorded_types(const ModelSource *source);

/* Of one of the model's tensors, once they are open. Floats, if its pieces differ. */
StoredType source_stored_type(const ModelSource *source, const char *name);

/* Fills slices of the group WEIGHTS_GROUP, reading only their own bytes. */
MUST_CHECK bool source_read(const ModelSource *source, Backend *backend, SliceList slices, Error *error);

/* Collective. Matches the weights, verifies them, and reads. */
MUST_CHECK bool source_load(Pool *pool, Log *log, const World *world, const Model *model, ModelSource *source,
                            Backend *backend, SliceList slices, Error *error);

/* For a slice whose values lie on the host. */
MUST_CHECK bool source_read_on_host(const ModelSource *source, Slice *slice, Error *error);

/* A rectangle of one of the model's tensors, into dense rows on the host. */
MUST_CHECK bool source_read_part(const ModelSource *source, ParameterPart part, int64_t part_columns, Range rows,
                                 Range columns, float *values, Error *error);
