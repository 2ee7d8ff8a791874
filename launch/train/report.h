/* What minx-train says before a run, during one and after it. */
#pragma once

#include "launch/common/phrases.h"
#include "launch/common/program.h"
#include "models/training/trainer.h"

void report_start(const TrainerConfig *training);
void report_stage(const TrainerConfig *training, int index);

/* Collective. */
void report_outcome(const Session *session, const TrainJob *job, const TrainPlan *plan, const TrainOutcome *outcome);

/* A dry run says these too. */
json_t *train_plan_describe(const TrainJob *job, const TrainPlan *plan);
json_t *train_memory_describe(const TrainMemory *memory);

/* 0 if that depends on data that has not been read. */
int64_t job_known_steps(const TrainJob *job);

/* How each source was read, and how much of it is trained on. */
void report_sources(Log *log, const TrainJob *job);
