/* Writes TensorBoard's event files: scalars by step, as protocol buffers in TFRecord frames. MINX never reads them. */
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

/* Begins a new event file in a run's folder, and empties those that earlier jobs left there. A TensorBoard that is
 * watching forgets what they held. */
MUST_CHECK bool tensorboard_open(Pool *pool, const char *run, TensorBoardWriter *writer, Error *error);

/* Appends one event and flushes it, so TensorBoard can show it at once. */
MUST_CHECK bool tensorboard_add_scalars(const TensorBoardWriter *writer, TensorBoardSummary summary, Error *error);
