/* Shows an inference plan to the user: in a dry run, in --events, and in the error when it does not fit. */
#pragma once

#include "launch/common/program.h"
#include "models/inference/plan.h"

/* Returns a new reference. */
json_t *inference_plan_to_json(const InferencePlan *plan);

/* Prints it as text, or with --json as that object. */
void inference_plan_print(const Session *session, const InferencePlan *plan);

/* Fails unless the plan fits into every rank's memory. The message says what would work. */
MUST_CHECK bool inference_plan_check_fits(const InferencePlan *plan, Error *error);
