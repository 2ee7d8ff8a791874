/* Checks regions against the index, and remembers for which state of its file each was found sound. A change to a
 * file's metadata alone, as by chmod or touch, therefore costs one more check of each region that is read, and no more.
 */
#pragma once

#include "models/weights/container/container.h"

/* A hash of a file's identity, size and times. Any write moves its change time, which nobody can set back. */
typedef uint64_t FileStamp;

typedef struct {
    const ContainerTensor *tensor;
    int64_t index;
} ContainerRegion;

/* For a container whose index has been read. */
void region_tracker_init(Container *container);

/* Takes the state in which a file was opened as settled, after a wait if it has only just changed. */
void container_file_settle(const Container *container, const ContainerFile *file);

/* Fails if the file has been cut short. */
MUST_CHECK bool container_file_stamp(const ContainerFile *file, FileStamp *stamp, Error *error);

/* Whether the file has had this stamp for so long that no write can be under way which would leave it so. */
bool container_file_is_settled(const Container *container, const ContainerFile *file, FileStamp stamp);

/* The indices of those that some stored rows lie in. */
static inline Range regions_of_rows(const ContainerTensor *tensor, Range rows)
{
    int64_t first = rows.first / tensor->region_rows;
    return (Range){first, rows.count ? ceil_div(range_end(rows), tensor->region_rows) - first : 0};
}

/* The bytes of its file that it takes up. */
Range region_byte_range(ContainerRegion region);

/* Reads and checks it, unless that has been done while the file had this stamp, which must be settled. */
MUST_CHECK bool region_verify_once(const Container *container, ContainerRegion region, FileStamp stamp, Error *error);

/* Reads and checks it, and copies what it has of the file's `wanted` bytes to their place in `buffer`. These are the
 * very bytes that were checked, so it does not matter what happens to the file meanwhile. */
MUST_CHECK bool region_read_verified(const Container *container, ContainerRegion region, Range wanted, char *buffer,
                                     Error *error);
