/* A model source is what users give as MODEL, like the argument of from_pretrained: a Hugging Face folder or hub name,
 * a file of weights, a container, a checkpoint, or a run's folder, which stands for its latest checkpoint. An adapter
 * (adapter.h) is a source too. Loading has four steps: source_open reads only the config, which is enough for a plan;
 * source_match_weights finds the tensors; source_verify checks their digests; and source_read fills slices. */
#pragma once

#include "core/log.h"
#include "core/sha256.h"
#include "models/families/schemas/schema.h"
#include "models/weights/checkpoint/manifest.h"
#include "models/weights/container/container.h"
#include "models/weights/formats/tensor_file.h"
#include "models/weights/sources/peft_config.h"
#include "models/weights/sources/peft_tensors.h"

#define CONFIG_FILE "config.json"

/* What added tokens do to the rows of a source's vocabulary tables. Whoever adds them sets this before matching. */
typedef struct {
    int64_t missing;    /* the files lack this many of the model's last rows, which read as zeros */
    Range averaged;     /* outside LoRA's base these read as the mean of all rows before them, stored or not */
    const Model *model; /* matching sets it, if a read needs more than the files hold */
} AddedRows;

typedef struct {
    PeftConfig config;
    TensorFile file;
    const char *frozen_table; /* an embedding or a head that the file holds although it was not trained; or NULL */
} PeftAdapter;

typedef struct ModelSource {
    const char *name;     /* an absolute path, or a hub name */
    const char *revision; /* the commit, for a hub name; otherwise NULL */
    const char *folder;   /* where its config and its tokenizer lie */
    const char *path;     /* the weights' file or folder */
    const Node *config;
    Checkpoint checkpoint; /* its manifest is NULL unless the source is a checkpoint */
    Container *container;  /* NULL unless the source is a container */
    AddedRows added_rows;
    Digest *digest; /* empty until base_digest fills it; copies of the source share it */

    /* These are NULL unless the source is an adapter. */
    const LoraConfig *lora;
    PeftAdapter *peft; /* also NULL for a checkpoint */
    const struct ModelSource
        *base; /* source_open_base sets it; without it only the adapter's own tensors can be read */

    struct Merge *merge; /* NULL unless the source is an adapter that is merged into its base */

    /* source_match_weights sets the rest. */
    const Model *model;              /* as the files have it */
    Schema schema;                   /* it knows no A or B */
    const StoredTensor **hf_tensors; /* [schema's tensor]; NULL unless the files are safetensors or PyTorch's */
    StoredType *stored_types;        /* [schema's tensor]; for a converted model, the dtype that it came in */
    json_t *adapter_tensors;         /* its keys are the names of those that an adapter holds itself */
    PeftReader *peft_reader;
} ModelSource;

/* Locates a model and reads its config. A path is relative to `base`, and wins over a hub name. `config` is the path of
 * a config to use in place of the model's own, or NULL. */
MUST_CHECK bool source_open(Pool *pool, Log *log, const char *base, const char *name, const char *config,
                            ModelSource *source, Error *error);

/* Reads the config at `path`, or the config.json in it if that is a folder. */
MUST_CHECK bool hf_config_load(Pool *pool, const char *path, Node **config, Error *error);

/* Finds only the folder or file that `name` stands for. From the hub it downloads the small files, and no weights. */
MUST_CHECK bool source_locate(Pool *pool, Log *log, const char *base, const char *name, ModelSource *source,
                              Error *error);

/* Returns whether a located source is a container, a checkpoint or a run. Their files may be trusted only after
 * source_open has checked them. */
bool source_has_digests(const ModelSource *source);

/* Pins a hub name to the commit that rank 0 finds, so that no two ranks load different ones. Any other name is returned
 * as it is, and so is one that fails, for source_open to report. Collective. */
const char *source_pin_revision(Pool *pool, Log *log, const World *world, const char *base, const char *name);

/* Only a checkpoint can use the built-in byte tokenizer. */
bool source_uses_byte_tokenizer(const ModelSource *source);

/* Returns a name that opens this very model from any folder: an absolute path, or NAME@COMMIT. */
const char *source_pinned_name(Pool *pool, const ModelSource *source);

/* Lists the tensors in the source's safetensors or PyTorch files, after downloading them if need be. */
MUST_CHECK bool source_open_hf_weights(Pool *pool, Log *log, const ModelSource *source, TensorFile *file, Error *error);

/* Downloads the weights if need be, and checks that they are all of the model's tensors and no others. Only an adapter
 * has a model's As and Bs. */
MUST_CHECK bool source_match_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error);

/* Matches the weights and verifies a container, which cannot be read before that. */
MUST_CHECK bool source_open_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error);

/* Returns a config's `dtype` or `torch_dtype`, or `fallback` if it has neither. */
StoredType hf_config_dtype(const Node *config, StoredType fallback);

/* Prepares a dry run without downloading. It matches weights that are present, and assumes that any others have the
 * shapes and the dtype in the source's config. */
MUST_CHECK bool source_assume_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error);

/* Checks the digests of a checkpoint or a container, or the checksums of matched files that have any. Of a LoRA
 * checkpoint it also checks that the base is the recorded one. Collective. */
MUST_CHECK bool source_verify(Pool *pool, Log *log, const World *world, const ModelSource *source, Error *error);

/* Returns a checkpoint's or container's `stored_types`, the dtypes that its tensors had in transformers' files, or
 * NULL. */
const Node *source_recorded_types(const ModelSource *source);

/* Returns the dtype in which one of the model's tensors was stored, or f32 if its pieces differ. The weights must be
 * matched. */
StoredType source_stored_type(const ModelSource *source, const char *name);

/* Fills slices of the group WEIGHTS_GROUP, reading only their own bytes. */
MUST_CHECK bool source_read(const ModelSource *source, Backend *backend, SliceList slices, Error *error);

/* Fills one slice whose values are in host memory. */
MUST_CHECK bool source_read_on_host(const ModelSource *source, Slice *slice, Error *error);

/* Reads a rectangle of one of the model's tensors into `values`, [rows, columns] on the host. `part_columns` is the
 * tensor's width, or 0 for a vector. */
MUST_CHECK bool source_read_part(const ModelSource *source, ParameterPart part, int64_t part_columns, Range rows,
                                 Range columns, float *values, Error *error);
