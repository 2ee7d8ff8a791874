/* The dataset card of a Hugging Face data set, which is the YAML at the top of its README.md: its configs, its splits
 * and their files. */
#pragma once

#include "core/io/file.h"

typedef enum { SPLIT_TRAINING, SPLIT_VALIDATION, SPLIT_TEST, SPLIT_NONE } DataSplit;

/* Returns the split named by the first part of a relative path that has a word such as train, dev or test. */
DataSplit split_of_path(const char *path);

/* Whether the folder's README.md starts with the YAML of a card. */
bool dataset_card_exists(const char *folder);

/* Narrows `files`, which are relative to `folder`, to those that the card lists for its default config. All stay if it
 * lists none of them. `*is_split` says whether it also narrowed them to the wanted split. */
MUST_CHECK bool dataset_card_select_files(Pool *pool, const char *folder, DataSplit wanted, StringList *files,
                                          bool *is_split, Error *error);
