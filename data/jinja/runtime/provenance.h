/* Provenance tracking: carries each byte's origin along as strings are sliced, concatenated and written. Nothing here
 * does any work unless `jinja->tracks_origins` is set. */
#pragma once

#include "data/jinja/values/value.h"

/* A run gives the origin of a string's bytes from `start` up to the next run's. Runs form a list from last to first.
 * They never change and refer to bytes by address, so a string shares them with its slices and with what is appended to
 * it. */
typedef struct OriginRun {
    const char *start; /* NULL in the first run */
    TextOrigin origin;
    const struct OriginRun *previous;
} OriginRun;

/* Returns the runs for a value that has one origin throughout. */
const OriginRun *runs_of_origin(Jinja *jinja, TextOrigin origin);

/* Appends the runs of `string` to `last`, for a copy of its bytes at `copy`, and returns the new last run. If `stamps`
 * is set, they get the current iteration. */
const OriginRun *runs_append(Jinja *jinja, const OriginRun *last, Value string, const char *copy, bool stamps);

/* Removes the output's spans from `start` on, and returns them as the runs of a copy at `copy`. */
const OriginRun *runs_capture(Jinja *jinja, int64_t start, const char *copy);

/* Notes the origin of `size` bytes that were just written. */
void spans_extend(Jinja *jinja, TextOrigin origin, int64_t size);

/* Writes a string, whose bytes keep their origins. */
void output_string(Jinja *jinja, Value string);

/* Gives what is written next the origin of this value, or for a string that of its byte `at`. */
void output_origin_follow(Jinja *jinja, Value value, int64_t at);
