/* TensorBoard's event files: scalars by step, as protocol buffers in TFRecord frames. They are only ever written. */
#pragma once

#include <stdio.h>

#include "core/error.h"
#include "core/memory/pool.h"

typedef struct {
    const char *path;
    FILE *file;
} TensorBoardWriter;

typedef struct {
    const char *tag;
    float value;
} TensorBoardScalar;

typedef struct {
    int64_t step;
    double time; /* in seconds since 1970 */
    const TensorBoardScalar *scalars;
    int count;
} TensorBoardSummary;

/* Begins a new file in a run's folder, and empties those of its earlier starts. A TensorBoard that is watching forgets
 * what they held. */
MUST_CHECK bool tensorboard_open(Pool *pool, const char *run, TensorBoardWriter *events, Error *error);

/* TensorBoard can read it at once. */
MUST_CHECK bool tensorboard_add_scalars(const TensorBoardWriter *events, TensorBoardSummary summary, Error *error);
