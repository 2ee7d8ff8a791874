/* Copies of slices in host memory, which outlive the state and the layout that they came from. The async checkpointer
 * writes from such a copy, and a change of layout is resharded through one. */
#pragma once

#include "parallel/checkpoint/shard_file.h"
#include "parallel/world.h"

/* Returns the size of their copy, which is in f32. */
int64_t slices_bytes(SliceList slices);

/* Returns slices of the same shapes, whose names and values lie in the pool. */
SliceList slices_alloc_on_host(Pool *pool, SliceList slices);

/* Fills such a copy from the device. */
void slices_download(Backend *backend, SliceList slices, SliceList copy);

/* Collective. Fills each rank's `targets` from all ranks' `sources`, which lie in host memory and together hold every
 * element once. Values go straight to the ranks that need them, one tensor at a time. */
void slices_reshard(const World *world, SliceList sources, Backend *backend, SliceList targets);
