/* Direct reads, which pass the page cache by. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models/weights/container/regions.h"

/* Reading a panel's columns alone pays if it leaves out this much. */
enum { MIN_GAP_BYTES = 32 * KIB };

typedef struct {
    void *memory;
    size_t bytes;
} Mapping;

static void mapping_release(void *object)
{
    const Mapping *mapping = object;
    munmap(mapping->memory, mapping->bytes);
}

char *container_buffer_alloc(Pool *pool, int64_t bytes)
{
    Mapping *mapping = POOL_NEW(pool, Mapping, 1);
    mapping->bytes = (size_t)max_i64(1, bytes);
    mapping->memory = mmap(NULL, mapping->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT(mapping->memory != MAP_FAILED);
    /* A read into large pages reaches the disk in fewer pieces. */
    madvise(mapping->memory, mapping->bytes, MADV_HUGEPAGE);
    pool_defer(pool, mapping_release, mapping);
    return mapping->memory;
}

bool container_read_bytes(const ContainerFile *file, Range bytes, char *buffer, Error *error)
{
    for (int64_t done = 0; done < bytes.count;) {
        ssize_t count = pread(file->descriptor, buffer + done, (size_t)(bytes.count - done), bytes.first + done);
        if (count == 0 || (count < 0 && errno != EINTR)) {
            const char *cause = count ? strerror(errno) : "it ends before its stated size";
            return container_file_stamp(file, &(FileStamp){0}, error) &&
                   FAIL_RUN(error, "cannot read %s: %s", file->path, cause);
        }
        done += max_i64(0, count);
    }
    if (!file->is_direct)
        posix_fadvise(file->descriptor, bytes.first, bytes.count, POSIX_FADV_DONTNEED);
    return true;
}

/* `origin` is the place in the file of the buffer's start. */
static bool piece_read(const ContainerFile *file, Range bytes, int64_t origin, ContainerRead *fetch, Error *error)
{
    int64_t first = bytes.first - bytes.first % CONTAINER_ALIGNMENT;
    Range aligned = {first, round_up(range_end(bytes), CONTAINER_ALIGNMENT) - first};
    fetch->bytes_read += aligned.count;
    return container_read_bytes(file, aligned, fetch->buffer + (first - origin), error);
}

/* Fills the view, which shows the file's bytes `span`. */
static bool view_read(const ContainerFile *file, Range span, ContainerRead *fetch, Error *error)
{
    Tensor view = fetch->view;
    int64_t origin = span.first - span.first % CONTAINER_ALIGNMENT;
    int64_t column_bytes = PANEL_ROWS * dtype_size(view.dtype);
    if (!view.in_panels || (view.columns - fetch->columns.count) * column_bytes < MIN_GAP_BYTES)
        return piece_read(file, span, origin, fetch, error);
    for (int64_t row = 0; row < view.rows; row += PANEL_ROWS) {
        int64_t first = span.first + panel_offset(view, row, fetch->columns.first) * dtype_size(view.dtype);
        Range scales = {container_byte_range(fetch->tensor, (Range){fetch->rows.first + row}).first,
                        tensor_scale_elements(view) * PANEL_ROWS};
        if ((scales.count && !piece_read(file, scales, origin, fetch, error)) ||
            !piece_read(file, (Range){first, fetch->columns.count * column_bytes}, origin, fetch, error))
            return false;
    }
    return true;
}

bool container_read_rows(const Container *container, ContainerRead *fetch, Error *error)
{
    ASSERT(container->verified);
    const ContainerTensor *tensor = fetch->tensor;
    const ContainerFile *file = &container->files[tensor->file];
    fetch->view = tensor_slice_rows(container_shape(tensor), fetch->rows);
    Range span = {container_byte_range(tensor, fetch->rows).first, tensor_bytes(fetch->view)};
    fetch->view.data = fetch->buffer + span.first % CONTAINER_ALIGNMENT;
    Range regions = regions_of_rows(tensor, fetch->rows);

    FileStamp before = 0;
    FileStamp after = 0;
    bool ok = container_file_stamp(file, &before, error);
    if (ok && container_file_is_settled(container, file, before)) {
        for (int64_t i = regions.first; ok && i < range_end(regions); i++)
            ok = region_verify_once(container, (ContainerRegion){tensor, i}, before, error);
        /* A write sets the times before its bytes can be read. */
        ok = ok && view_read(file, span, fetch, error) && container_file_stamp(file, &after, error);
    }
    for (int64_t i = regions.first; ok && after != before && i < range_end(regions); i++)
        ok = region_read_verified(container, (ContainerRegion){tensor, i}, span, fetch->view.data, error);
    return ok;
}
