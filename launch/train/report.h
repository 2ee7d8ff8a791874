/* What minx-train says before a run, during one and after it. */
#pragma once

#include "launch/common/program.h"
#include "launch/common/wording.h"
#include "models/training/trainer.h"

void report_start(const Training *training);
void report_stage(const Training *training, int index);

/* Collective. */
void report_outcome(const Session *session, const Job *job, const Plan *plan, const Outcome *outcome);

/* A dry run says these too. */
json_t *plan_describe(const Job *job, const Plan *plan);
json_t *memory_describe(const MemoryPlan *memory);

/* 0 if that depends on data that has not been read. */
int64_t job_steps(const Job *job);

/* How each source was read, and how much of it is trained on. */
void report_sources(Log *log, const Job *job);
