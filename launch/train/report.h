/* What minx-train says before a run, after one, and in place of one. */
#pragma once

#include "launch/common/program.h"
#include "models/training/trainer.h"

void report_start(const Training *training);

/* Collective. */
void report_outcome(const Session *session, const Job *job, const Plan *plan, const Outcome *outcome);

/* Collective. Times a matrix product here, for the projected speed. */
MUST_CHECK bool report_plan(const Session *session, const Job *job, const Plan *plan, Error *error);
