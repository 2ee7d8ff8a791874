/* Pins the Hugging Face Hub names in a recipe to commits, since a branch may move at any time. */
#pragma once

#include "models/training/config/job.h"

/* Collective. A run that has begun, and a fork, keep the commits that their checkpoints record. For any other name all
 * ranks take the commit that rank 0 finds. */
void job_pin_revisions(Pool *pool, Log *log, const World *world, TrainJob *job);
