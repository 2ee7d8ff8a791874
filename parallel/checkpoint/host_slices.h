/* Slices that have been copied to the host's memory, where they outlive the state and the layout that they came from.
 */
#pragma once

#include "parallel/checkpoint/shard_file.h"
#include "parallel/world.h"

int64_t slices_bytes(SliceList slices);

/* The same slices, with their names and room for their values in the pool. */
SliceList slices_alloc_on_host(Pool *pool, SliceList slices);

/* Fills such a copy. */
void slices_download(Backend *backend, SliceList slices, SliceList copy);

/* Collective. Fills each rank's `targets` from the `sources` on all hosts, which together hold every element once. */
void slices_reshard(const World *world, SliceList sources, Backend *backend, SliceList targets);
