/* A checkpoint is verified and then read, which for a large one lie minutes apart. */
#pragma once

#include "parallel/checkpoint/checkpoint.h"

/* Changes whenever one of its files of tensors does, and reads none. */
Digest checkpoint_stamp(const Checkpoint *checkpoint);

/* For after a read. If the stamp is no longer `*stamp`, it verifies the files again, and keeps the new one. */
MUST_CHECK bool checkpoint_check_unchanged(const Checkpoint *checkpoint, Digest *stamp, Error *error);
