/* The two probes. Each prints its rows as they are known, unless JSON is asked for, and appends them to `rows`. */
#pragma once

#include "kernels/probes.h"
#include "kernels/tensor_core.h"
#include "launch/common/program.h"

typedef struct {
    const Session *session;
    const TensorCoreAdder *adder; /* the one that the GPU should have */
    bool tiny;
    json_t *rows;
    int failures;
} ProbeRun;

/* Compares the GPU's mma instruction with the model of its adder. */
MUST_CHECK bool mma_probe(ProbeRun *probe, Error *error);

/* Compares cuBLASLt without split-K with a plain chain of mma instructions. */
MUST_CHECK bool cublas_probe(ProbeRun *probe, Error *error);
