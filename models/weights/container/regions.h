/* Checks a container's regions against the index's digests, and remembers the state of the file in which each passed.
 * So a change to a file's metadata alone, as by chmod or touch, costs one more check of each region that is read. */
#pragma once

#include "models/weights/container/container.h"

/* A hash of a file's inode, size and times. Any write moves its change time, which nobody can set back. */
typedef uint64_t FileStamp;

typedef struct {
    const ContainerTensor *tensor;
    int64_t index;
} ContainerRegion;

/* Starts tracking for a container whose index has been read. */
void region_tracker_init(Container *container);

/* Records the stamp with which a file was opened as settled. If the file has only just changed, it waits first. */
void container_file_settle(const Container *container, const ContainerFile *file);

/* Gets the file's present stamp. It fails if the file has been truncated. */
MUST_CHECK bool container_file_stamp(const ContainerFile *file, FileStamp *stamp, Error *error);

/* Returns whether the file has had this stamp for so long that any later write must change it. */
bool container_file_is_settled(const Container *container, const ContainerFile *file, FileStamp stamp);

/* Returns the indices of the regions that hold some stored rows. */
static inline Range regions_of_rows(const ContainerTensor *tensor, Range rows)
{
    int64_t first = rows.first / tensor->region_rows;
    return (Range){first, rows.count ? ceil_div(range_end(rows), tensor->region_rows) - first : 0};
}

/* Returns where the region lies in its file. */
Range region_byte_range(ContainerRegion region);

/* Reads and checks a region, unless it has passed while the file had this stamp. The stamp must be settled. */
MUST_CHECK bool region_verify_once(const Container *container, ContainerRegion region, FileStamp stamp, Error *error);

/* Reads and checks a region, and copies its overlap with the file's bytes `wanted` into `buffer`, which stands for all
 * of those. The copied bytes are the very ones that were hashed, whatever happens to the file meanwhile. */
MUST_CHECK bool region_read_verified(const Container *container, ContainerRegion region, Range wanted, char *buffer,
                                     Error *error);
