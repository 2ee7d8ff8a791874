/* Direct reads, which pass the page cache by. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models/weights/container/container.h"

/* Reading a panel's columns alone pays if it leaves out this much. */
enum { LEAST_GAP_BYTES = 32 * KIB };

typedef struct {
    void *memory;
    size_t bytes;
} Mapping;

static void mapping_release(void *object)
{
    const Mapping *mapping = object;
    munmap(mapping->memory, mapping->bytes);
}

char *container_buffer(Pool *pool, int64_t bytes)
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

static bool times_equal(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A write sets the times before its bytes can be read, so this comes after the read. */
static bool file_check_unchanged(const ContainerFile *file, Error *error)
{
    struct stat now;
    if (fstat(file->descriptor, &now) != 0)
        return FAIL_RUN(error, "cannot read %s: %s", file->path, strerror(errno));
    if (now.st_size < file->identity.st_size)
        return FAIL_RUN(error, "%s was cut short while it was in use", file->path);
    return (times_equal(now.st_mtim, file->identity.st_mtim) && times_equal(now.st_ctim, file->identity.st_ctim)) ||
           FAIL_RUN(error, "%s was changed or replaced while it was in use", file->path);
}

bool container_read(const ContainerFile *file, Range bytes, char *buffer, Error *error)
{
    int64_t done = 0;
    for (ssize_t count = 1; done < bytes.count && count; done += max_i64(0, count)) {
        count = pread(file->descriptor, buffer + done, (size_t)(bytes.count - done), bytes.first + done);
        if (count < 0 && errno != EINTR) {
            int cause = errno;
            return file_check_unchanged(file, error) &&
                   FAIL_RUN(error, "cannot read %s: %s", file->path, strerror(cause));
        }
    }
    if (!file->is_direct)
        posix_fadvise(file->descriptor, bytes.first, bytes.count, POSIX_FADV_DONTNEED);
    return file_check_unchanged(file, error) &&
           (done == bytes.count || FAIL_RUN(error, "%s ends before its stated size", file->path));
}

/* `origin` is the place in the file of the buffer's start. */
static bool piece_read(const ContainerFile *file, Range bytes, int64_t origin, ContainerFetch *fetch, Error *error)
{
    int64_t first = bytes.first - bytes.first % CONTAINER_ALIGNMENT;
    Range aligned = {first, round_up(range_end(bytes), CONTAINER_ALIGNMENT) - first};
    fetch->bytes_read += aligned.count;
    return container_read(file, aligned, fetch->buffer + (first - origin), error);
}

bool container_fetch(const Container *container, ContainerFetch *fetch, Error *error)
{
    ASSERT(container->verified);
    const ContainerFile *file = &container->files[fetch->tensor->file];
    Tensor view = tensor_rows(container_shape(fetch->tensor), fetch->rows);
    Range span = {container_span(fetch->tensor, fetch->rows).first, tensor_bytes(view)};
    int64_t origin = span.first - span.first % CONTAINER_ALIGNMENT;
    view.data = fetch->buffer + (span.first - origin);
    fetch->view = view;

    int64_t column_bytes = PANEL_ROWS * dtype_size(view.dtype);
    if (!view.in_panels || (view.columns - fetch->columns.count) * column_bytes < LEAST_GAP_BYTES)
        return piece_read(file, span, origin, fetch, error);
    for (int64_t row = 0; row < view.rows; row += PANEL_ROWS) {
        int64_t first = span.first + panel_offset(view, row, fetch->columns.first) * dtype_size(view.dtype);
        Range scales = {container_span(fetch->tensor, (Range){fetch->rows.first + row}).first,
                        tensor_lead(view) * PANEL_ROWS};
        if ((scales.count && !piece_read(file, scales, origin, fetch, error)) ||
            !piece_read(file, (Range){first, fetch->columns.count * column_bytes}, origin, fetch, error))
            return false;
    }
    return true;
}
