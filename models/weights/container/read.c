/* Reads a container's rows by direct I/O, which bypasses the page cache. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models/weights/container/regions.h"

/* Reading only some columns of each panel pays off if that skips at least so many bytes a panel. */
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
    /* A read into huge pages reaches the disk as fewer requests. */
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

/* Reads the aligned range around `bytes` to its position in the buffer, which starts at the file's offset `origin`. */
static bool aligned_read(const ContainerFile *file, Range bytes, int64_t origin, ContainerRead *read, Error *error)
{
    int64_t first = bytes.first - bytes.first % CONTAINER_ALIGNMENT;
    Range aligned = {first, round_up(range_end(bytes), CONTAINER_ALIGNMENT) - first};
    read->bytes_read += aligned.count;
    return container_read_bytes(file, aligned, read->buffer + (first - origin), error);
}

/* Fills the read's view, which shows the file's bytes `wanted`. A row-parallel rank reads only its own columns of
 * each panel, and the quantization scales at the panel's start. */
static bool view_read(const ContainerFile *file, Range wanted, ContainerRead *read, Error *error)
{
    Tensor view = read->view;
    int64_t origin = wanted.first - wanted.first % CONTAINER_ALIGNMENT;
    int64_t column_bytes = PANEL_ROWS * dtype_size(view.dtype);
    if (!view.in_panels || (view.columns - read->columns.count) * column_bytes < MIN_GAP_BYTES)
        return aligned_read(file, wanted, origin, read, error);
    for (int64_t row = 0; row < view.rows; row += PANEL_ROWS) {
        int64_t first = wanted.first + panel_offset(view, row, read->columns.first) * dtype_size(view.dtype);
        Range scales = {container_byte_range(read->tensor, (Range){read->rows.first + row}).first,
                        tensor_scale_elements(view) * PANEL_ROWS};
        if ((scales.count && !aligned_read(file, scales, origin, read, error)) ||
            !aligned_read(file, (Range){first, read->columns.count * column_bytes}, origin, read, error))
            return false;
    }
    return true;
}

bool container_read_rows(const Container *container, ContainerRead *read, Error *error)
{
    ASSERT(container->verified);
    const ContainerTensor *tensor = read->tensor;
    const ContainerFile *file = &container->files[tensor->file];
    read->view = tensor_slice_rows(container_shape(tensor), read->rows);
    Range wanted = {container_byte_range(tensor, read->rows).first, tensor_bytes(read->view)};
    read->view.data = read->buffer + wanted.first % CONTAINER_ALIGNMENT;
    Range regions = regions_of_rows(tensor, read->rows);

    /* If the file is unchanged since its regions were verified, and stays so during the read, a plain read will do. */
    FileStamp stamp_before = 0;
    FileStamp stamp_after = 0;
    bool ok = container_file_stamp(file, &stamp_before, error);
    if (ok && container_file_is_settled(container, file, stamp_before)) {
        for (int64_t i = regions.first; ok && i < range_end(regions); i++)
            ok = region_verify_once(container, (ContainerRegion){tensor, i}, stamp_before, error);
        /* A write updates the file's times before its bytes can be read, so the second stamp would show one. */
        ok = ok && view_read(file, wanted, read, error) && container_file_stamp(file, &stamp_after, error);
    }
    /* Otherwise each region is hashed as it is read. */
    for (int64_t i = regions.first; ok && stamp_after != stamp_before && i < range_end(regions); i++)
        ok = region_read_verified(container, (ContainerRegion){tensor, i}, wanted, read->view.data, error);
    return ok;
}
