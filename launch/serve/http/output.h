/* A buffer for the bytes of a response. It is a list of blocks, so that bytes are never moved and are freed as they are
 * sent. libevent's evbuffer cannot serve here, since the memory meter does not see what libevent allocates. */
#pragma once

#include <jansson.h>

#include "core/text.h"

/* A zeroed one is empty. */
typedef struct {
    struct OutputBlock *first, *last;
    int64_t size;
} OutputBuffer;

void output_append(OutputBuffer *output, Text text);
void output_append_string(OutputBuffer *output, const char *string);

/* Appends compact JSON, and steals the reference. */
void output_append_json(OutputBuffer *output, json_t *value);

/* Does the same for an object that is not empty, but leaves out its closing brace. Long members can then follow as
 * text, which takes a tenth of the memory of jansson's tree. */
void output_open_object(OutputBuffer *output, json_t *object);

/* Moves all of `source` to the end of `output`. */
void output_move(OutputBuffer *output, OutputBuffer *source);

/* Moves as many bytes as fit into `destination`, and returns their count. It adds to `*freed` what the meter had
 * charged for the blocks that this frees. */
int64_t output_drain(OutputBuffer *output, Text destination, int64_t *freed);

void output_free(OutputBuffer *output);
