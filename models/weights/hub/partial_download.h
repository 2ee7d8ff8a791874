/* Resumable downloads, in blobs/DIGEST.minx-WRITER.incomplete. No two live processes write the same file, so they
 * cannot harm each other where locks fail or hold only within a host. Such peers see each other's files, and wait for
 * the one that is furthest along for as long as its file grows. */
#pragma once

#include "core/error.h"
#include "core/memory/pool.h"

/* A peer whose file has not changed for so long counts as dead. */
enum { PARTIAL_STALE_SECONDS = 20 };

typedef struct {
    Pool *pool;
    const char *blob, *path;
    int descriptor;
} PartialDownload;

/* Opens this process's file for a blob. If it holds the blob's lock, that is the file that this host left earlier, if
 * any. */
MUST_CHECK bool partial_download_open(Pool *pool, const char *blob, bool is_locked, PartialDownload *partial,
                                      Error *error);

/* Returns whether a live peer is further along. It also touches this file, to show the peers that its writer is
 * alive. */
bool partial_download_is_behind(const PartialDownload *partial);

/* Copies what the furthest peer has beyond this file's end, as far as that works. */
void partial_download_catch_up(const PartialDownload *partial);

/* Closes the file, and removes it if it is empty. Once the blob `is_stored`, it removes this file in any case, and
 * those that dead MINX processes have left. */
void partial_download_close(const PartialDownload *partial, bool is_stored);
