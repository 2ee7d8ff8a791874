/* The events that inference writes for --events: the phases, each forward pass, and the peak memory at the end. Without
 * an event log in the plan's config, nothing is written. */
#pragma once

#include "models/inference/plan.h"

void phase_event_write(const InferencePlan *plan, const char *phase);

/* Writes the phase "run", and has the pool write the event "end" when it is freed. With or without an event log, it
 * then also warns if this rank's peak memory has exceeded its budget. */
void run_events_begin(Pool *pool, const InferencePlan *plan, Weights *weights);

/* A forward pass that is being timed. */
typedef struct {
    const InferencePlan *plan;
    Weights *weights;
    ReadStats reads_before;
    double start_time;
} ForwardEvent;

ForwardEvent forward_event_begin(const InferencePlan *plan, Weights *weights);

/* Waits for the compute stream, and writes the event "pass". */
void forward_event_end(ForwardEvent event, const BatchCounts *counts);
