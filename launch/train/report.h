/* What minx-train prints before a run, at each curriculum stage and at the end. */
#pragma once

#include "launch/common/phrases.h"
#include "launch/common/program.h"
#include "models/training/trainer.h"

/* Logs the model's size, the ranks and the data sources, and warns of doubtful settings. */
void report_start(const TrainerConfig *config);

/* Logs a curriculum stage's batch and layout. */
void report_stage(const TrainerConfig *config, int index);

/* Collective. Prints the result, as text or as JSON. */
void report_outcome(const Session *session, const TrainJob *job, const TrainPlan *plan, const TrainOutcome *outcome);

/* Logs how each data source was read, and how much of it is trained on. */
void report_sources(Log *log, const TrainJob *job);

/* These return new JSON objects, which the results of a run and of a dry run share. */
json_t *train_plan_describe(const TrainJob *job, const TrainPlan *plan);
json_t *train_memory_describe(const TrainMemory *memory);

/* Returns the curriculum's steps, or 0 if they depend on data that has not been read. */
int64_t job_known_steps(const TrainJob *job);

/* Says how much of a model with LoRA trains, and in which dtypes its base is held. */
const char *lora_text(Pool *pool, const Model *model, Numerics numerics);
