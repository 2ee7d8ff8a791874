/* The `data` section of a recipe: named sources, each with a part for training and perhaps one held out. Nothing here
 * reads their files; data/sources/load.h does. */
#pragma once

#include "data/encoder_input.h"
#include "data/sources/corpus.h"
#include "optim/curriculum.h"

typedef enum {
    PACKING_CONCAT,    /* attention crosses documents */
    PACKING_DOCUMENTS, /* each document starts again at position 0 */
    PACKING_NONE,      /* each record has its own row */
} Packing;

/* What becomes of a whole record that no row can hold. */
typedef enum {
    OVERLONG_AUTO, /* it is dropped, but data/sources/drop_limits.h refuses too many */
    OVERLONG_DROP,
    OVERLONG_TRUNCATE,
} OverlongPolicy;

typedef struct {
    const char *name;
    const Node *path, *validation_path;
    double validation_fraction; /* where `validation` is a number */
    OverlongPolicy overlong;
    ReadOptions read_options;

    /* Once loaded. */
    int file_count;
    bool has_records;                   /* in some file of its path, which is then no plain text */
    InputFiles files, validation_files; /* on rank 0 */
    Corpus train, validation;
} DataSource;

typedef struct {
    Packing packing;
    DataSource *sources; /* sorted by name, so that their order in the recipe is only formatting */
    StringList names;
    const char *cache, *chat_template; /* or NULL */
    const Node *node, *sources_node;

    EncoderConfig encoder;  /* the model's, which must be set before loading */
    const Vision *vision;   /* likewise, with the processor in use */
    bool is_for_evaluation; /* likewise: `path` then takes a data set's validation split, and no cache stays */

    bool loaded;
    int32_t end_token;
    Digest chat_digest;
} Dataset;

MUST_CHECK bool dataset_read(Pool *pool, const Node *node, Dataset *dataset, Error *error);

/* Whether `chat_template` is a file's path, and neither the template itself nor a built-in one's name. */
bool dataset_template_is_path(const Dataset *dataset);

/* The index of a source, or -1. */
int dataset_find_source(const Dataset *dataset, const char *name);

/* Whether a stage draws rows from the source with this index. */
static inline bool stage_uses_source(const CurriculumStage *stage, int source)
{
    return !stage->mixture || stage->mixture[source] > 0.0;
}

/* Before loading it may have. */
bool dataset_has_conversations(const Dataset *dataset);

/* On rank 0, how a loaded source's path or validation files were read, as in "qa.csv as CSV; 98 alpaca records". */
const char *source_files_describe(Pool *pool, const DataSource *source, bool held_out);

/* The same as a new object, with `formats`, `left_out` and `forms`. */
json_t *source_files_write(const DataSource *source, bool held_out);

/* Of the tokens that its path gave, those that count in the loss. */
double source_trained_fraction(const Dataset *dataset, const DataSource *source);

/* The memory that a rank needs to read from the caches. */
int64_t dataset_bytes(const Dataset *dataset);

/* The settings, as a recipe would give them. */
json_t *dataset_write(const Dataset *dataset);

/* The packing, and each source's tokens and whether it truncates, which decide the batches. */
json_t *dataset_identity(const Dataset *dataset);

/* The same with the versions of the caches and of the rules that made them, for a checkpoint. */
json_t *dataset_manifest(const Dataset *dataset);

/* For a source whose tokens differ from those in `manifest`: the key that may be the cause, or NULL. */
const char *dataset_changed_key(Pool *pool, const Dataset *dataset, const char *name, const Dataset *before,
                                const Node *manifest);
