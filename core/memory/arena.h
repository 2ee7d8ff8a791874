/* An arena is a bump allocator over one block of device memory, whose size was planned ahead. It never touches the
 * memory itself, so a dry run can execute the same code with no memory and report how much it would need. */
#pragma once

#include "core/tensor.h"

typedef struct {
    char *base;
    int64_t capacity;
    int64_t used; /* setting it back frees everything allocated since */
    int64_t peak;
} Arena;

/* Returns an arena over memory that the caller owns. */
Arena arena_create(void *base, int64_t capacity);

/* Returns an arena without limit, which only counts. Its addresses must never be read. */
Arena arena_create_dry_run(void);

/* Returns uninitialised memory, aligned to 256 bytes. Running out is a bug in the memory plan. */
void *arena_alloc(Arena *arena, int64_t bytes);

/* Returns a smaller arena inside this one. */
Arena arena_alloc_subarena(Arena *arena, int64_t bytes);

/* Allocates a contiguous tensor of this shape. */
Tensor arena_alloc_tensor(Arena *arena, Tensor shape);
