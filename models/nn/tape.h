/* Ops record themselves as one unit runs forward, and run again in reverse for its backward pass. A gradient is never
 * changed once it is set, so ops may share one; a further contribution makes a new tensor. */
#pragma once

#include "models/nn/pass.h"

enum {
    MAX_TAPE_ENTRIES = 24, /* ops in one unit */
    MAX_TAPE_NODES = 1 + MAX_HIDDEN_STATE_TENSORS + 2 * MAX_TAPE_ENTRIES,
};

typedef struct TapeEntry {
    void (*backward)(Pass *pass, const struct TapeEntry *record);
    Tensor in[2], out[2];
    Tensor saved;
    Parameter parameter;
    const void *settings;
    Dropout dropout;
    int64_t first_column; /* of what this rank holds of a cut activation */
    Activation activation;
    Range parts; /* of a fused projection */
} TapeEntry;

typedef struct Tape {
    TapeEntry entries[MAX_TAPE_ENTRIES];
    int entry_count;
    int node_count;
    HiddenStates in, out;
} Tape;

/* A new activation that can take a gradient. */
Tensor tape_output(Pass *pass, Tensor like, int64_t columns);

/* The same for a tensor of any type that an op has taken itself. */
Tensor tape_adopt(Pass *pass, Tensor output);

/* An op is run backward if it has no output, as a loss has none, or if some output has a gradient. */
void tape_record(Pass *pass, TapeEntry record);

/* Absent if nothing has contributed yet. */
Tensor tape_gradient(const Pass *pass, Tensor tensor);

void tape_accumulate(Pass *pass, Tensor tensor, Tensor contribution);

/* For an op that has added the earlier gradient itself. */
void tape_replace(Pass *pass, Tensor tensor, Tensor gradient);

/* Runs a unit, recording on the pass's tape if it has one. */
HiddenStates unit_forward(Pass *pass, int unit, HiddenStates in);

/* From the gradients of the recorded unit's outputs to those of its inputs. Each accumulator continues from what it
 * was given, so it makes no difference where a pipeline is cut. */
HiddenStates unit_backward(Pass *pass, int unit, const HiddenStates *d_out);
