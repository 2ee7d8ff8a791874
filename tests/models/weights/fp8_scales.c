/* Block-wise FP8 matrices, and quantization to int8 and FP8. */
#include <math.h>

#include "core/math/rng.h"
#include "kernels/common/elements.h"
#include "models/weights/formats/tensor_file.h"
#include "models/weights/stores/packing.h"
#include "tests/support/suite.h"

SUITE(fp8_scales);

enum { ROWS = 11, COLUMNS = 23, BLOCKS_DOWN = 3, BLOCKS_ACROSS = 5 };
static const int64_t block[] = {4, 5};

/* Returns a code's value, by the definition in "FP8 Formats for Deep Learning" (Micikevicius and others). */
static float e4m3_value(int code)
{
    int exponent = code >> 3 & 15;
    float magnitude = exponent ? ldexpf(1.0f + (float)(code & 7) / 8, exponent - 7) : ldexpf((float)(code & 7) / 8, -6);
    if ((code & 127) == 127)
        return NAN;
    return code & 128 ? -magnitude : magnitude;
}

static float scale_at(int64_t index)
{
    return 0.3f + (float)index / 7;
}

/* Element i of "w" has the code i. */
static TensorFile file_make(const char *scales_name)
{
    enum { CODES = ROWS * COLUMNS, SCALES = BLOCKS_DOWN * BLOCKS_ACROSS };
    const char *header =
        pool_format(test_pool(),
                    "{\"w\":{\"dtype\":\"F8_E4M3\",\"shape\":[%d,%d],\"data_offsets\":[0,%d]},"
                    "\"%s\":{\"dtype\":\"F32\",\"shape\":[%d,%d],\"data_offsets\":[%d,%d]}}",
                    ROWS, COLUMNS, CODES, scales_name, BLOCKS_DOWN, BLOCKS_ACROSS, CODES, CODES + 4 * SCALES);
    int64_t size = (int64_t)strlen(header);
    char *bytes = POOL_NEW(test_pool(), char, 8 + size + CODES + SCALES * sizeof(float));
    char *end = mempcpy(mempcpy(bytes, &size, 8), header, (size_t)size);
    for (int i = 0; i < CODES; i++)
        *end++ = (char)i;
    for (int i = 0; i < SCALES; i++)
        end = mempcpy(end, &(float){scale_at(i)}, sizeof(float));
    bytes_put("model.safetensors", bytes, end - bytes);
    TensorFile file;
    ASSERT_OK(tensor_file_open(test_pool(), "model.safetensors", &file, test_error()));
    return file;
}

Test(fp8_scales, every_fp8_code_upcasts_to_its_value)
{
    cr_assert(e4m3_value(0x7e) == 448.0f && e4m3_value(1) == 0x1p-9f);
    for (int code = 0; code < 256; code++)
        cr_expect(isnan(e4m3_value(code)) || float_bits(fp8_to_float((uint8_t)code)) == float_bits(e4m3_value(code)));
}

Test(fp8_scales, any_rectangle_reads_as_values_times_their_blocks_scales)
{
    TensorFile file = file_make("w_scale_inv");
    ASSERT_OK(tensor_file_attach_fp8_scales(test_pool(), &file, block, test_error()));
    cr_assert(file.count == 1 && file.tensors->type == STORED_F32);
    for (int seed = 0; seed < 100; seed++) {
        Rng rng = rng_create("scales", seed);
        Range rows = {rng_integer(&rng, 0, ROWS - 1)}, columns = {rng_integer(&rng, 0, COLUMNS - 1)};
        rows.count = rng_integer(&rng, 1, ROWS - rows.first);
        columns.count = rng_integer(&rng, 1, COLUMNS - columns.first);
        float values[ROWS * COLUMNS];
        ASSERT_OK(stored_read(file.tensors, rows, columns, values, test_error()));
        for (int64_t i = 0; i < rows.count * columns.count; i++) {
            int64_t row = rows.first + i / columns.count, column = columns.first + i % columns.count;
            float expected = e4m3_value((int)(row * COLUMNS + column)) *
                             scale_at(row / block[0] * BLOCKS_ACROSS + column / block[1]);
            cr_assert_eq(float_canonical_bits(values[i]), float_canonical_bits(expected), "seed %d", seed);
        }
    }
}

Test(fp8_scales, missing_or_misshapen_scales_are_named)
{
    TensorFile file = file_make("w_scale");
    expect_refused(tensor_file_attach_fp8_scales(test_pool(), &file, block, test_error()), "there is no w_scale_inv");
    file = file_make("w_scale_inv");
    expect_refused(tensor_file_attach_fp8_scales(test_pool(), &file, (int64_t[]){128, 128}, test_error()),
                   "w_scale_inv must be [1, 1] floats");
}

Test(fp8_scales, quantization_rounds_to_the_nearest_code)
{
    enum { COUNT = 4096 };
    Rng rng = rng_create("quantising", 0);
    float *values = POOL_NEW(test_pool(), float, COUNT);
    for (int i = 0; i < COUNT; i++)
        values[i] = i % 100 ? (float)ldexp(rng_uniform(&rng, -1.0, 1.0), (int)rng_integer(&rng, -12, 8)) : 448.0f;
    for (DType dtype = DTYPE_I8; dtype <= DTYPE_FP8; dtype++) {
        Tensor panels = tensor_shape(dtype, 1, COUNT);
        panels.in_panels = true;
        panels.data = pool_alloc(test_pool(), tensor_bytes(panels), 1);
        cr_assert(packing_quantize(panels, values, NULL, 1));
        for (int i = 0; i < COUNT; i++) {
            double error = fabs((double)weight_value(panels, 0, i) - values[i]);
            cr_assert(dtype == DTYPE_FP8 || error <= 0.50001 * 448 / 127, "%g", values[i]);
            for (int code = 0; dtype == DTYPE_FP8 && code < 256; code++)
                cr_assert(!(fabs((double)e4m3_value(code) - values[i]) < error), "%g", values[i]);
        }
        values[0] = INFINITY;
        cr_expect(!packing_quantize(panels, values, NULL, 1));
        values[0] = 448.0f;
    }
}
