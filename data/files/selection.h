/* Selects the files that a source reads, and their formats. A file that the recipe names is always read. From a data
 * set's folder, only the data of one split is. */
#pragma once

#include <jansson.h>

#include "data/files/dataset_card.h"
#include "data/records/read_options.h"

/* `paths` is as paths_expand takes it. `split` is SPLIT_TRAINING or SPLIT_VALIDATION. */
MUST_CHECK bool input_files_find(Pool *pool, const Node *paths, const ReadOptions *options, DataSplit split,
                                 InputFiles *files, Error *error);

/* Returns those of `files` that are not among `others`, under any name. */
InputFiles input_files_without(Pool *pool, InputFiles files, InputFiles others);

/* Describes the files, as in "d/train.jsonl as JSON Lines, leaving out d/README.md and d/test.jsonl". Of many files it
 * names a few. */
const char *input_files_describe(Pool *pool, InputFiles files);

/* Returns a new object with the number of files in each of the `formats`, and the names that were `left_out`. */
json_t *input_files_write(InputFiles files);
