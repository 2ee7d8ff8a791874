/* Dropout for ops that contain it. */
#pragma once

#include "models/nn/pass.h"

/* Launches the kernel on the rows that this rank holds, each with the factors of its place in the step's batch.
 * `length` is that of their whole sequences, before context parallelism splits them. */
void dropout_launch(Pass *pass, DropoutArgs args, int64_t length);
