/* The bytes of an answer, in a chain of blocks, so that they are never moved and are freed as they go out. A zeroed
 * Output is empty. */
#pragma once

#include <jansson.h>

#include "core/text.h"

typedef struct {
    struct OutputBlock *first, *last;
    int64_t size;
} Output;

void output_add(Output *output, Text text);

/* These take the reference. The second leaves out an object's closing brace, so that further members can follow. */
void output_add_json(Output *output, json_t *value);
void output_open_object(Output *output, json_t *object);

/* Moves all of `more` to the end. */
void output_join(Output *output, Output *more);

/* Moves bytes out, and gives their count. What a meter charges for the blocks that this frees is added to `*freed`. */
int64_t output_take(Output *output, Text room, int64_t *freed);

void output_free(Output *output);
