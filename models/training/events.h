/* TensorBoard's event files: scalars by step, as protocol buffers in TFRecord frames. They are only ever written. */
#pragma once

#include <stdio.h>

#include "core/error.h"
#include "core/pool.h"

typedef struct {
    const char *path;
    FILE *file;
} Events;

typedef struct {
    const char *tag;
    float value;
} Scalar;

typedef struct {
    int64_t step;
    double time; /* in seconds since 1970 */
    const Scalar *scalars;
    int count;
} Summary;

/* Begins a new file in a run's folder, and empties those of its earlier starts. A TensorBoard that is watching forgets
 * what they held. */
MUST_CHECK bool events_open(Pool *pool, const char *run, Events *events, Error *error);

/* TensorBoard can read it at once. */
MUST_CHECK bool events_append(const Events *events, Summary summary, Error *error);
