/* Carries origins along as strings are cut, joined and written. Nothing here does any work unless `jinja->traces`. */
#pragma once

#include "data/jinja/values/value.h"

/* A string's bytes from `start` up to the next run's. Runs never change and are known by address, so a string shares
 * them with its slices and with what is joined to its end. */
typedef struct OriginRun {
    const char *start; /* NULL in the first */
    TextOrigin origin;
    const struct OriginRun *previous;
} OriginRun;

/* For a value that has one origin throughout. */
const OriginRun *runs_of_origin(Jinja *jinja, TextOrigin origin);

/* Puts the runs of `string` after `last`, for a copy of its bytes at `copy`. `stamps` gives them the iteration that is
 * under way. */
const OriginRun *runs_append(Jinja *jinja, const OriginRun *last, Value string, const char *copy, bool stamps);

/* Takes the output's spans from `start` on, as the runs of a copy at `copy`. */
const OriginRun *runs_capture(Jinja *jinja, int64_t start, const char *copy);

/* Notes the origin of `size` bytes that were just written. */
void spans_extend(Jinja *jinja, TextOrigin origin, int64_t size);

/* Writes a string, whose bytes keep their origins. */
void output_string(Jinja *jinja, Value string);

/* What is written next stands for this value, or for a string its byte `at`. */
void output_origin_follow(Jinja *jinja, Value value, int64_t at);
