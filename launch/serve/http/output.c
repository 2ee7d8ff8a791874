#include "launch/serve/http/output.h"

#include <stdlib.h>

#include "core/config/json.h"
#include "core/memory/meter.h"

enum { MIN_BLOCK_BYTES = 256, MAX_BLOCK_BYTES = 32 * KIB };

typedef struct OutputBlock {
    struct OutputBlock *next;
    int64_t capacity, size, drained;
    char bytes[];
} OutputBlock;

void output_move(OutputBuffer *output, OutputBuffer *source)
{
    if (!source->first)
        return;
    if (output->first)
        output->last->next = source->first;
    else
        output->first = source->first;
    output->last = source->last;
    output->size += source->size;
    *source = (OutputBuffer){0};
}

/* Each block doubles the buffer, up to the largest size. */
static void output_add_block(OutputBuffer *output, int64_t wanted)
{
    int64_t doubling = max_i64(output->size, MIN_BLOCK_BYTES);
    int64_t capacity = min_i64(max_i64(wanted, doubling), MAX_BLOCK_BYTES);
    OutputBlock *block = malloc(sizeof *block + (size_t)capacity);
    ASSERT(block);
    *block = (OutputBlock){.capacity = capacity};
    output_move(output, &(OutputBuffer){.first = block, .last = block});
}

void output_append(OutputBuffer *output, Text text)
{
    while (text.size) {
        if (!output->first || output->last->size == output->last->capacity)
            output_add_block(output, text.size);
        OutputBlock *block = output->last;
        int64_t size = min_i64(text.size, block->capacity - block->size);
        memcpy(block->bytes + block->size, text.bytes, (size_t)size);
        block->size += size;
        output->size += size;
        text = text_from(text, size);
    }
}

void output_append_string(OutputBuffer *output, const char *string)
{
    output_append(output, text_of(string));
}

static void output_append_json_trimmed(OutputBuffer *output, json_t *value, int64_t trimmed_bytes)
{
    Pool pool = {0};
    Text text = text_of(json_format(&pool, json_own(&pool, value), JSON_COMPACT | JSON_ENCODE_ANY));
    output_append(output, text_slice(text, 0, text.size - trimmed_bytes));
    pool_free(&pool);
}

void output_append_json(OutputBuffer *output, json_t *value)
{
    output_append_json_trimmed(output, value, 0);
}

void output_open_object(OutputBuffer *output, json_t *object)
{
    ASSERT(json_object_size(object));
    output_append_json_trimmed(output, object, 1);
}

int64_t output_drain(OutputBuffer *output, Text destination, int64_t *freed)
{
    int64_t count = 0;
    while (count < destination.size && output->first) {
        OutputBlock *block = output->first;
        int64_t size = min_i64(destination.size - count, block->size - block->drained);
        memcpy(destination.bytes + count, block->bytes + block->drained, (size_t)size);
        block->drained += size;
        count += size;
        if (block->drained == block->size) {
            output->first = block->next;
            *freed += meter_block_cost(block);
            free(block);
        }
    }
    output->size -= count;
    return count;
}

void output_free(OutputBuffer *output)
{
    while (output->first) {
        OutputBlock *block = output->first;
        output->first = block->next;
        free(block);
    }
    *output = (OutputBuffer){0};
}
