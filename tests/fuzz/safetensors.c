/* Fuzzes the readers of weight files. The input is safetensors, or either of PyTorch's formats. */
#include <sys/mman.h>
#include <unistd.h>

#include "models/weights/formats/tensor_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { SIDE = 16 };
    Pool pool = {0};
    int descriptor = memfd_create("weights", 0);
    ASSERT(write(descriptor, data, size) == (ssize_t)size);
    TensorFile file;
    Error error;
    /* A JSON index is left out, since it would name other files. */
    bool is_zip_or_pickle = size > 8 && (data[0] == 'P' || data[0] == 0x80);
    bool is_safetensors = size > 8 && !data[6] && !data[7] && data[8] == '{';
    bool opened = (is_zip_or_pickle || is_safetensors) &&
                  tensor_file_open(&pool, pool_format(&pool, "/proc/self/fd/%d", descriptor), &file, &error);
    for (int i = 0; opened && i < file.count; i++) {
        const StoredTensor *tensor = &file.tensors[i];
        Range rows = range_chunk(stored_rows(tensor), max_i64(0, stored_rows(tensor) - SIDE), SIDE);
        Range columns = range_chunk(stored_columns(tensor), max_i64(0, stored_columns(tensor) - SIDE), SIDE);
        float values[SIDE * SIDE];
        ASSERT(stored_read(tensor, rows, columns, values, &error) == (tensor->type <= STORED_F16));
    }
    close(descriptor);
    pool_free(&pool);
    return 0;
}
