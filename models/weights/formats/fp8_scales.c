/* Block-wise FP8 quantization, as DeepSeek-V3 and MiniMax-M2 are published: each matrix has a second tensor,
 * NAME_scale_inv, with one scale for each block of its elements. */
#include <string.h>

#include "models/weights/formats/reader.h"

static bool scales_attach(Pool *pool, StoredTensor *tensor, const StoredTensor *scales, const int64_t block[2],
                          Error *error)
{
    if (!scales)
        return FAIL_INPUT(error, "%s: %s is in FP8, but there is no %s_scale_inv", tensor->path, tensor->name,
                          tensor->name);
    long long rows = ceil_div(stored_rows(tensor), block[0]);
    long long columns = ceil_div(stored_columns(tensor), block[1]);
    if (tensor->dimensions != 2 || scales->dimensions != 2 || scales->shape[0] != rows || scales->shape[1] != columns ||
        scales->type > STORED_F16)
        return FAIL_INPUT(error, "%s: %s must be [%lld, %lld] floats, for a matrix in blocks of %lld x %lld",
                          scales->path, scales->name, rows, columns, (long long)block[0], (long long)block[1]);
    StoredTensor *copy = POOL_NEW(pool, StoredTensor, 1);
    *copy = *scales;
    tensor->scales = copy;
    tensor->type = STORED_F32;
    memcpy(tensor->scale_block, block, sizeof tensor->scale_block);
    return true;
}

bool tensor_file_attach_fp8_scales(Pool *pool, TensorFile *file, const int64_t block[2], Error *error)
{
    bool *is_attached = POOL_NEW(pool, bool, file->count);
    for (StoredTensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        if (file_dtype_by_name(tensor->type_name) != file_dtype_by_name("F8_E4M3"))
            continue;
        const StoredTensor *scales = tensor_file_find(file, pool_format(pool, "%s_scale_inv", tensor->name));
        if (!scales_attach(pool, tensor, scales, block, error))
            return false;
        is_attached[scales - file->tensors] = true;
    }
    int kept = 0;
    for (int i = 0; i < file->count; i++)
        if (!is_attached[i])
            file->tensors[kept++] = file->tensors[i];
    file->count = kept;
    return true;
}

bool fp8_scales_apply(const StoredTensor *tensor, Range rows, Range columns, float *values, Error *error)
{
    Pool pool = {0};
    int64_t count = tensor->scales->shape[1];
    float *scales = POOL_NEW(&pool, float, count);
    bool ok = true;
    for (int64_t row = rows.first; ok && row < range_end(rows); row++) {
        if (row == rows.first || row % tensor->scale_block[0] == 0)
            ok =
                stored_read(tensor->scales, (Range){row / tensor->scale_block[0], 1}, (Range){0, count}, scales, error);
        int64_t column = columns.first;
        while (column < range_end(columns)) {
            int64_t block = column / tensor->scale_block[1];
            int64_t block_end = min_i64(range_end(columns), (block + 1) * tensor->scale_block[1]);
            for (; column < block_end; column++)
                *values++ *= scales[block];
        }
    }
    pool_free(&pool);
    return ok;
}
