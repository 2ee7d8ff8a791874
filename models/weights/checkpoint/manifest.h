/* The manifest of a model's checkpoint: the keys that it must have, and the assets that it lists beside the tensors.
 * parallel/checkpoint/ knows only the files; this adds what training, loading and audits all require. */
#pragma once

#include "parallel/checkpoint/checkpoint.h"

/* Calls checkpoint_open, and refuses a manifest that lacks a key which every release writes. */
MUST_CHECK bool manifest_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error);

/* Returns whether training wrote the checkpoint. One from minx-convert holds weights alone, with no optimizer state. */
bool manifest_is_trained(const Node *manifest);

/* Returns "bytes" for the byte tokenizer, the digest of any other, or NULL if there is none. */
const char *manifest_tokenizer(const Node *manifest);

/* Refuses a file that the manifest does not list, but that would be loaded with the model all the same. */
MUST_CHECK bool manifest_check_no_unlisted_assets(const Checkpoint *checkpoint, Error *error);

/* Does the same for any folder with a list of its files. `index` is what an error calls that list. */
MUST_CHECK bool folder_check_no_unlisted_assets(const char *folder, StringList listed, const char *index, Error *error);

/* Checks the digests of the listed assets, and that there are no unlisted ones. */
MUST_CHECK bool manifest_verify_assets(const Checkpoint *checkpoint, Error *error);
