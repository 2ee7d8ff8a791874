/* A checkpoint on its way to disk. The calls come in the order given here. Those that are not collective touch neither
 * MPI nor HDF5, so another thread may make them while training goes on. */
#pragma once

#include "parallel/checkpoint.h"

typedef struct {
    Digest digest;
    int64_t bytes;
} FileSummary;

typedef struct {
    const World *world;
    const char *folder, *unfinished;
    bool has_folder; /* this rank made the unfinished one */
    ShardFile file;
    FileSummary *own;
    const FileSummary *all;
} Draft;

/* Collective. Makes the unfinished folder, and in it each rank's file without its values. */
MUST_CHECK bool draft_begin(Pool *pool, const World *world, SliceList slices, const char *folder, Draft *draft,
                            Error *error);

/* Writes and hashes this rank's values, from `backend`'s memory or with NULL the host's. */
MUST_CHECK bool draft_fill(const Draft *draft, Backend *backend, SliceList slices, Error *error);

/* Collective, once every rank has filled its file. */
void draft_gather(Pool *pool, Draft *draft);

/* On rank 0. Writes the assets, then the manifest, and gives the folder its name. */
MUST_CHECK bool draft_finish(const Draft *draft, Assets assets, json_t *description, Error *error);

/* After a failure that all ranks have agreed on, removes what was written. */
void draft_abandon(const Draft *draft, Error *error);
