/* Hands out pieces of one planned block of device memory. An arena never touches the memory itself, so one without
 * any can run the same code and report how much it would have needed. */
#pragma once

#include "core/tensor.h"

typedef struct {
    char *base;
    int64_t capacity;
    int64_t used; /* setting it back releases everything taken since */
    int64_t peak;
} Arena;

Arena arena_create(void *base, int64_t capacity);

/* An arena without limit, whose addresses must never be read. */
Arena arena_create_dry_run(void);

void *arena_alloc(Arena *arena, int64_t bytes);

/* A smaller arena inside this one. */
Arena arena_alloc_subarena(Arena *arena, int64_t bytes);

/* Gives dense memory to a tensor of this shape. */
Tensor arena_alloc_tensor(Arena *arena, Tensor shape);
