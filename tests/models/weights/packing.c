/* Packing weights into panels. */
#include "models/weights/stores/packing.h"

#include "kernels/common/elements.h"
#include "tests/support/suite.h"

SUITE(packing);

/* A row-parallel rank's columns 100 to 299 touch three groups of scales. */
Test(packing, fp8_keeps_its_scales_in_a_partition_that_starts_within_a_group)
{
    enum { FIRST_COLUMN = 100, COLUMNS = 200 };
    static const float group_scales[] = {0.3f, 7e-5f, 11.0f};
    float values[COLUMNS], scales[COLUMNS];
    for (int j = 0; j < COLUMNS; j++) {
        scales[j] = group_scales[(FIRST_COLUMN + j) / SCALE_GROUP_COLUMNS];
        values[j] = fp8_to_float((uint8_t)(j % FP8_NAN)) * scales[j];
    }
    ParameterSpec spec = {.parts = {{"w", 1}}, .columns = 300, .parallel_style = ROW_PARALLEL};
    Tensor panels = packing_shape(&spec, (Leaves){3, {1, 2}}, DTYPE_FP8);
    panels.data = pool_alloc(test_pool(), tensor_bytes(panels), 1);
    cr_assert(panels.columns == COLUMNS && packing_quantize(panels, values, scales, 1));
    for (int j = 0; j < COLUMNS; j++)
        cr_expect_eq(weight_value(panels, 0, j), values[j], "column %d", j);
}
