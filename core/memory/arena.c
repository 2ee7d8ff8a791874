/* A bump allocator for device memory. */
#include "core/memory/arena.h"

/* This suits cache lines, the widest vectors and GPU memory transactions. */
enum { ALIGNMENT = 256 };

Arena arena_create(void *base, int64_t capacity)
{
    return (Arena){.base = base, .capacity = capacity};
}

Arena arena_create_dry_run(void)
{
    /* The base is not NULL, since that marks an absent tensor. */
    return arena_create((void *)ALIGNMENT, INT64_MAX); // NOLINT(performance-no-int-to-ptr)
}

void *arena_alloc(Arena *arena, int64_t bytes)
{
    int64_t padded = round_up(bytes, ALIGNMENT);
    ASSERT(bytes >= 0 && padded <= arena->capacity - arena->used);
    void *memory = arena->base + arena->used;
    arena->used += padded;
    arena->peak = max_i64(arena->peak, arena->used);
    return memory;
}

Arena arena_alloc_subarena(Arena *arena, int64_t bytes)
{
    return arena_create(arena_alloc(arena, bytes), round_up(bytes, ALIGNMENT));
}

Tensor arena_alloc_tensor(Arena *arena, Tensor shape)
{
    Tensor tensor = tensor_shape_like(shape, shape.dtype, shape.columns);
    tensor.in_panels = shape.in_panels;
    tensor.scale_phase = shape.scale_phase;
    tensor.data = arena_alloc(arena, tensor_bytes(tensor));
    return tensor;
}
