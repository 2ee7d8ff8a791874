/* Unfinished downloads, in blobs/DIGEST.minx-WRITER.incomplete. No two live processes write the same one, so they
 * cannot harm each other where locks fail or hold only within a host. Such rivals see each other's files, and wait for
 * the one that is furthest for as long as it grows. */
#pragma once

#include "core/error.h"
#include "core/memory/pool.h"

/* A rival whose file has not changed for so long is taken for dead. */
enum { PARTIAL_STALE_SECONDS = 20 };

typedef struct {
    Pool *pool;
    const char *blob, *path;
    int descriptor;
} PartialDownload;

/* With the blob's lock, it is the one that this host left before, if any. */
MUST_CHECK bool partial_download_open(Pool *pool, const char *blob, bool is_locked, PartialDownload *partial,
                                      Error *error);

/* Whether a live rival is ahead. It also shows the others that this one lives. */
bool partial_download_is_behind(const PartialDownload *partial);

/* Copies what the furthest rival has beyond this one, as far as that works. */
void partial_download_catch_up(const PartialDownload *partial);

/* An empty one goes. Once the blob `is_stored`, so do this one and those that dead processes of ours have left. */
void partial_download_close(const PartialDownload *partial, bool is_stored);
