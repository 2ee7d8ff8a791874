/* A checkpoint on its way to disk. The calls come in the order given here. Those that are not collective touch neither
 * MPI nor HDF5, so another thread may make them while training goes on. */
#pragma once

#include "parallel/checkpoint/checkpoint.h"

typedef struct {
    Digest digest;
    int64_t bytes;
} ShardFileSummary;

typedef struct {
    const World *world;
    const char *folder, *partial_folder;
    bool created_folder; /* this rank made the unfinished one */
    ShardFile file;
    ShardFileSummary *own_summary;
    const ShardFileSummary *summaries;
} CheckpointWriter;

/* Collective. Makes the unfinished folder, and in it each rank's file without its values. */
MUST_CHECK bool checkpoint_writer_begin(Pool *pool, const World *world, SliceList slices, const char *folder,
                                        CheckpointWriter *draft, Error *error);

/* Writes and hashes this rank's values, from `backend`'s memory or with NULL the host's. */
MUST_CHECK bool checkpoint_writer_write(const CheckpointWriter *draft, Backend *backend, SliceList slices,
                                        Error *error);

/* Collective, once every rank has filled its file. */
void checkpoint_writer_gather(Pool *pool, CheckpointWriter *draft);

/* On rank 0. Writes the assets, then the manifest, and gives the folder its name. */
MUST_CHECK bool checkpoint_writer_commit(const CheckpointWriter *draft, CheckpointAssets assets, json_t *description,
                                         Error *error);

/* After a failure that all ranks have agreed on, removes what was written. */
void checkpoint_writer_abort(const CheckpointWriter *draft, Error *error);
