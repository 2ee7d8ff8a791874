/* Compares the tensors of two fixtures after a kernel has run on each. */
#include "kernels/check/fixture.h"
#include "kernels/common/elements.h"

static Tensor guarded_download(const KernelFixture *fixture, int index)
{
    Tensor whole = fixture->tensors[index].whole;
    fixture_poison_tail(fixture, whole, false);
    void *host = pool_alloc(fixture->pool, tensor_bytes(whole), 1);
    backend_download(fixture->backend, host, whole);
    backend_synchronize(fixture->backend, STREAM_COMPUTE);
    whole.data = host;
    return whole;
}

static double element_value(Tensor host, int64_t at)
{
    if (host.dtype == DTYPE_I64)
        return (double)((const int64_t *)host.data)[at] * GRADIENT_RESOLUTION;
    if (host.dtype == DTYPE_I32)
        return ((const int32_t *)host.data)[at];
    return weight_at(host, 0, at);
}

static bool elements_equal(Tensor a, Tensor b, int64_t at)
{
    size_t size = (size_t)dtype_size(a.dtype);
    bool same = a.dtype == b.dtype
                    ? memcmp((char *)a.data + (size_t)at * size, (char *)b.data + (size_t)at * size, size) == 0
                    : element_value(a, at) == element_value(b, at);
    return same || (isnan(element_value(a, at)) && isnan(element_value(b, at)));
}

static bool element_is_guard(Tensor host, int64_t at)
{
    const int64_t guard = (int64_t)(UINT64_MAX / UINT8_MAX * GUARD_BYTE);
    return memcmp((char *)host.data + at * dtype_size(host.dtype), &guard, (size_t)dtype_size(host.dtype)) == 0;
}

/* Returns the tensor's row that an element of the whole allocation lies in, or -1 for a guard or padding. */
static int64_t guarded_row(const GuardedTensor *guarded, int64_t at)
{
    Tensor tensor = guarded->tensor;
    at -= ((char *)tensor.data - (char *)guarded->whole.data) / dtype_size(tensor.dtype);
    bool inside = at >= 0 && at < tensor.rows * tensor.stride && at % tensor.stride < tensor.columns;
    return inside ? at / tensor.stride : -1;
}

/* Returns for each row the root mean square of the row or of the tensor, whichever is larger. */
static const double *typical_values(Pool *pool, const GuardedTensor *guarded, Tensor host)
{
    double *rows = POOL_NEW(pool, double, guarded->tensor.rows);
    double all = 0.0;
    for (int64_t at = 0; guarded->scale > 0.0 && at < host.columns; at++) {
        int64_t row = guarded_row(guarded, at);
        if (row >= 0) {
            rows[row] += pow(element_value(host, at), 2) / (double)guarded->tensor.columns;
            all += pow(element_value(host, at), 2) / (double)tensor_numel(guarded->tensor);
        }
    }
    for (int64_t row = 0; row < guarded->tensor.rows; row++)
        rows[row] = sqrt(fmax(rows[row], all)) + 1e-4 * guarded->scale;
    return rows;
}

/* Returns the first element that differs, or -1. */
static int64_t guarded_compare(Pool *pool, const GuardedTensor *guarded, Tensor expected, Tensor found, double *worst)
{
    const double *typical = typical_values(pool, guarded, expected);
    for (int64_t at = 0; at < expected.columns; at++) {
        int64_t row = guarded_row(guarded, at);
        if (row < 0 && !(element_is_guard(found, at) && element_is_guard(expected, at)))
            return at;
        if (row < 0 || elements_equal(expected, found, at))
            continue;
        double value = element_value(expected, at);
        double error = fabs(element_value(found, at) - value) / (fabs(value) + typical[row]);
        if (guarded->scale == 0.0 || !(error <= FAST_TOLERANCE))
            return at;
        *worst = fmax(*worst, error);
    }
    return -1;
}

const char *kernel_fixture_difference(const KernelFixture *expected, const KernelFixture *found, double *worst)
{
    ASSERT(expected->tensor_count == found->tensor_count);
    const char *difference = NULL;
    for (int i = expected->tensor_count - 1; i >= 0; i--) {
        Tensor a = guarded_download(expected, i);
        Tensor b = guarded_download(found, i);
        int64_t at = guarded_compare(found->pool, &expected->tensors[i], a, b, worst);
        if (at >= 0)
            difference = pool_format(found->pool, "%s %d, element %lld: %.9g in place of %.9g",
                                     guarded_row(&expected->tensors[i], at) >= 0 ? "tensor" : "outside tensor", i,
                                     (long long)at, element_value(b, at), element_value(a, at));
    }
    return difference;
}
