/* A batch as people read it: what the model sees in each row, and what it learns there. */
#pragma once

#include "data/record_batch.h"
#include "launch/common/program.h"
#include "models/training/config/job.h"

/* Prints a line for each document, with its loss mask. Text can neither control a terminal nor pass for one of the
 * marks. */
void batch_view_print(const Session *session, const TrainJob *job, const Batch *batch);

/* Prints a name or other text of the user's in the same way. */
void view_print_text(const Session *session, const char *text);

/* Prints the pairs or the prompts of a DPO or GRPO step. */
void batch_view_print_records(const Session *session, const TrainJob *job, const RecordBatch *batch);
