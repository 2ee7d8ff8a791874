/* What the manifest of a model's checkpoint must hold, and what it says of the files beside the tensors. */
#pragma once

#include "parallel/checkpoint/checkpoint.h"

/* As checkpoint_open, and refuses a manifest that lacks a key which every release writes. */
MUST_CHECK bool manifest_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error);

/* Whether training wrote it. One from minx-convert holds weights alone. */
bool manifest_is_trained(const Node *manifest);

/* "bytes", the digest of any other tokenizer, or NULL for none. */
const char *manifest_tokenizer(const Node *manifest);

/* Refuses a file that the manifest does not list, and that would be read with the model all the same. */
MUST_CHECK bool manifest_check_no_unlisted_assets(const Checkpoint *checkpoint, Error *error);

/* The same for any folder whose `index`, as an error calls it, has these files' digests. */
MUST_CHECK bool folder_check_no_unlisted_assets(const char *folder, StringList listed, const char *index, Error *error);

/* manifest_check_no_unlisted_assets, and the digests of the assets that it lists. */
MUST_CHECK bool manifest_verify_assets(const Checkpoint *checkpoint, Error *error);
