#include "launch/serve/http/output.h"

#include <stdlib.h>

#include "core/config/json.h"
#include "core/memory/meter.h"

enum { MIN_BLOCK = 256, MAX_BLOCK = 32 * KIB };

typedef struct OutputBlock {
    struct OutputBlock *next;
    int64_t capacity, size, taken;
    char bytes[];
} OutputBlock;

void output_move(OutputBuffer *output, OutputBuffer *more)
{
    if (!more->first)
        return;
    *(output->first ? &output->last->next : &output->first) = more->first;
    output->last = more->last;
    output->size += more->size;
    *more = (OutputBuffer){0};
}

static void output_extend(OutputBuffer *output, int64_t wanted)
{
    int64_t capacity = min_i64(max_i64(max_i64(wanted, output->size), MIN_BLOCK), MAX_BLOCK);
    OutputBlock *block = malloc(sizeof *block + (size_t)capacity);
    ASSERT(block);
    *block = (OutputBlock){.capacity = capacity};
    output_move(output, &(OutputBuffer){block, block});
}

void output_append(OutputBuffer *output, Text text)
{
    while (text.size) {
        if (!output->first || output->last->size == output->last->capacity)
            output_extend(output, text.size);
        OutputBlock *block = output->last;
        int64_t size = min_i64(text.size, block->capacity - block->size);
        memcpy(block->bytes + block->size, text.bytes, (size_t)size);
        block->size += size;
        output->size += size;
        text = text_from(text, size);
    }
}

static void json_add(OutputBuffer *output, json_t *value, int64_t left_out)
{
    Pool pool = {0};
    Text text = text_of(json_format(&pool, json_own(&pool, value), JSON_COMPACT | JSON_ENCODE_ANY));
    output_append(output, text_slice(text, 0, text.size - left_out));
    pool_free(&pool);
}

void output_append_json(OutputBuffer *output, json_t *value)
{
    json_add(output, value, 0);
}

void output_open_object(OutputBuffer *output, json_t *object)
{
    ASSERT(json_object_size(object));
    json_add(output, object, 1);
}

int64_t output_drain(OutputBuffer *output, Text room, int64_t *freed)
{
    int64_t count = 0;
    for (OutputBlock *block; count < room.size && (block = output->first);) {
        int64_t size = min_i64(room.size - count, block->size - block->taken);
        memcpy(room.bytes + count, block->bytes + block->taken, (size_t)size);
        block->taken += size;
        count += size;
        if (block->taken == block->size) {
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
    for (OutputBlock *block; (block = output->first); free(block))
        output->first = block->next;
    *output = (OutputBuffer){0};
}
