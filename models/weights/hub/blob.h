/* Blobs hold the content of the cache's files, each named by its digest. Any number of processes may download or check
 * one at once. */
#pragma once

#include "core/log.h"
#include "models/weights/hub/cache.h"

/* Appends to the open file whatever it still lacks. `path` is for messages. */
typedef bool HubDownload(void *context, int descriptor, const char *path, Error *error);

typedef struct {
    const HubCache *cache;
    Log *log;
    const char *file; /* its name in the snapshot */

    /* Only hub_blob_store needs the rest. */
    const char *digest;
    HubDownload *download;
    void *context;
} HubBlob;

/* Downloads the blob, unless it is cached already, and links it into the snapshot. Only content that has the expected
 * digest gets the blob's name. */
MUST_CHECK bool hub_blob_store(const HubBlob *blob, Error *error);

/* Refuses a cached file that no longer has its digest. It is read only if it has changed since the last check. A file
 * that is not a link to a blob has no digest to check. */
MUST_CHECK bool hub_blob_check(const HubBlob *blob, Error *error);
