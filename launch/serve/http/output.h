/* The bytes of an answer, in a chain of blocks, so that they are never moved and are freed as they go out. A zeroed
 * Output is empty. */
#pragma once

#include <jansson.h>

#include "core/text.h"

typedef struct {
    struct OutputBlock *first, *last;
    int64_t size;
} OutputBuffer;

void output_append(OutputBuffer *output, Text text);

/* These take the reference. The second leaves out an object's closing brace, so that further members can follow. */
void output_append_json(OutputBuffer *output, json_t *value);
void output_open_object(OutputBuffer *output, json_t *object);

/* Moves all of `more` to the end. */
void output_move(OutputBuffer *output, OutputBuffer *more);

/* Moves bytes out, and gives their count. What a meter charges for the blocks that this frees is added to `*freed`. */
int64_t output_drain(OutputBuffer *output, Text room, int64_t *freed);

void output_free(OutputBuffer *output);
