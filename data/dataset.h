/* The dataset, which is the `data` section of a recipe: named sources, each with a train split and perhaps a validation
 * split. Nothing here reads their files; data/sources/load.h does. */
#pragma once

#include "data/encoder_input.h"
#include "data/sources/corpus.h"
#include "optim/curriculum.h"

/* How documents are packed into the rows of a batch. */
typedef enum {
    PACKING_CONCAT,    /* attention crosses documents */
    PACKING_DOCUMENTS, /* each document starts again at position 0 */
    PACKING_NONE,      /* each record has its own row */
} Packing;

/* Whether a whole record that is longer than a row is dropped or truncated. */
typedef enum {
    OVERLONG_AUTO, /* drops it, but data/sources/drop_limits.h refuses to drop too many */
    OVERLONG_DROP,
    OVERLONG_TRUNCATE,
} OverlongPolicy;

typedef struct {
    const char *name;
    const Node *path, *validation_path;
    double validation_fraction; /* where the recipe's `validation` is a number */
    OverlongPolicy overlong;
    ReadOptions read_options;

    /* dataset_load sets the rest. */
    int file_count;
    bool has_records;                   /* some file of its path is not plain text */
    InputFiles files, validation_files; /* on rank 0 */
    Corpus train, validation;
} DataSource;

/* These are part of the digests' definition, so only tests change them. */
typedef struct {
    int64_t serial_tokens; /* a split with more is hashed in chunks */
    int64_t chunk_tokens;
} DigestSizes;

#define DEFAULT_DIGEST_SIZES ((DigestSizes){(int64_t)1 << 31, 1 << 20})

typedef struct {
    Packing packing;
    DataSource *sources; /* sorted by name, so that their order in the recipe is only formatting */
    StringList names;
    const char *cache, *chat_template; /* or NULL */
    bool from_cache;                   /* a source whose files are all gone is taken as it was last prepared */
    PartSizes part_sizes;
    DigestSizes digest_sizes;
    const Node *node, *sources_node;

    /* The caller sets these before loading. */
    EncoderConfig encoder;
    const Vision *vision;   /* with the image processor in use; NULL unless the model reads images */
    bool is_for_evaluation; /* `path` then takes a data set's validation split, and no cache is kept */
    const json_t
        *recorded; /* on rank 0, the identity that it will be compared with, from a manifest or lock; or NULL */

    /* dataset_load sets these. */
    bool loaded;
    int32_t end_token;
    Digest chat_digest;
} Dataset;

/* Parses and checks the recipe's section. */
MUST_CHECK bool dataset_read(Pool *pool, const Node *node, Dataset *dataset, Error *error);

/* Whether `chat_template` is a file's path, and neither the template itself nor a built-in one's name. */
bool dataset_template_is_path(const Dataset *dataset);

/* Returns the index of the source with this name, or -1. */
int dataset_find_source(const Dataset *dataset, const char *name);

/* The objective that a source is read for, once it is loaded. */
static inline ObjectiveKind source_objective(const DataSource *source)
{
    return source->read_options.objective;
}

/* Whether a curriculum stage draws rows from the source with this index. */
bool stage_uses_source(const CurriculumStage *stage, const Dataset *dataset, int source);

/* Whether a stage evaluates on the source's validation split. It need not train on the source, except in GRPO, whose
 * reward may not suit the prompts of another stage. */
bool stage_validates_on_source(const CurriculumStage *stage, const Dataset *dataset, int source);

/* Whether either split holds conversations, preference pairs or prompts. */
bool source_has_conversations(const DataSource *source);

/* Whether any source does. Before loading that is unknown, so it returns true. */
bool dataset_has_conversations(const Dataset *dataset);

/* The same for those that go through the chat template, which a prompt that is a string does not. */
bool dataset_has_chats(const Dataset *dataset);

/* On rank 0, says how a loaded source's files were read, as in "qa.csv as CSV; 98 alpaca records". */
const char *source_files_describe(Pool *pool, const DataSource *source, bool is_validation);

/* Returns the same facts as a new object, with `formats`, `left_out` and `forms`. */
json_t *source_files_write(const DataSource *source, bool is_validation);

/* The fraction of the tokens from the source's `path` that the loss mask keeps. */
double source_trained_fraction(const Dataset *dataset, const DataSource *source);

/* The memory that a rank needs to read from the caches. */
int64_t dataset_bytes(const Dataset *dataset);

/* Returns the settings as a new object, as a recipe would give them. */
json_t *dataset_write(const Dataset *dataset);

/* Returns a new object with all that decides the batches: the packing, and each source's tokens and whether it
 * truncates. */
json_t *dataset_identity(const Dataset *dataset);

/* Returns the identity with the versions of the caches and of their preparation, for a checkpoint. */
json_t *dataset_manifest(const Dataset *dataset);

/* For a source whose tokens differ from those in `manifest`, returns the recipe key that may be the cause, or NULL. */
const char *dataset_changed_key(Pool *pool, const Dataset *dataset, const char *name, const Dataset *before,
                                const Node *manifest);
