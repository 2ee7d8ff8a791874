/* Turns the result of a forward pass into an output for each wanted position. It samples from the logits on the device,
 * and hands hidden states to the requests that have a custom input. It runs on the driver. */
#pragma once

#include "models/inference/engine/scheduler.h"
#include "models/inference/plan.h"

typedef struct OutputProcessor OutputProcessor;

MUST_CHECK bool output_processor_open(Pool *pool, const InferencePlan *plan, OutputProcessor **processor, Error *error);

/* `logits` and `hidden_states` may still be under way on the compute stream: this is where a step waits for the device,
 * once. Returns an output for each output position of each chunk, valid until the next call. */
const SamplerOutput *output_processor_run(OutputProcessor *processor, const SchedulerOutput *scheduled, Tensor logits,
                                          Tensor hidden_states);
