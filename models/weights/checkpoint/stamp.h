/* Detects that a checkpoint's files changed between being verified and being read, which for a large one lie minutes
 * apart. */
#pragma once

#include "parallel/checkpoint/checkpoint.h"

/* Returns a hash of the shard files' sizes and times. It changes whenever a file does, and reads no content. */
Digest checkpoint_stamp(const Checkpoint *checkpoint);

/* Call this after a read. If the stamp is no longer `*stamp`, it verifies the files again and stores the new stamp. */
MUST_CHECK bool checkpoint_check_unchanged(const Checkpoint *checkpoint, Digest *stamp, Error *error);
