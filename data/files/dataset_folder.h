/* Decides which files of a folder are data: all of some source code or texts, or one split of a data set.
 * docs/reference/data-files.md has the rules. */
#pragma once

#include "data/files/dataset_card.h"
#include "data/files/input_files.h"

/* Narrows `files`, whose names start with `path`, and adds the others to their `left_out`. `format` is the source's. */
MUST_CHECK bool dataset_folder_select_files(Pool *pool, const char *path, FileFormat format, DataSplit wanted,
                                            InputFiles *files, Error *error);
