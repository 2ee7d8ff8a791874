/* The mma.m16n8k16 instruction: the layouts of the PTX manual, and the arithmetic of a real tensor core. */
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/emulator.h"

int emulator_capability(void)
{
    const char *gpu = getenv("MINX_EMULATED_ADDER");
    return gpu && strcmp(gpu, ampere_adder.name) == 0 ? 8 : 9;
}

const TensorCoreAdder *emulator_adder(void)
{
    static const TensorCoreAdder *adder;
    if (!adder)
        adder = emulator_has_fault("adder") ? &ampere_adder : adder_of_capability(emulator_capability());
    return adder;
}

int64_t emulated_mma_instructions;

void emulator_mma(void *const *lanes)
{
    emulated_mma_instructions++;
    uint16_t a[16][MMA_K];
    uint16_t b[8][MMA_K];
    for (int lane = 0; lane < 32; lane++) {
        const MmaFragments *own = lanes[lane];
        for (int i = 0; i < 4; i++)
            memcpy(&a[lane / 4 + i % 2 * 8][lane % 4 * 2 + i / 2 * 8], &own->a[i], sizeof own->a[i]);
        for (int i = 0; i < 2; i++)
            memcpy(&b[lane / 4][lane % 4 * 2 + i * 8], &own->b[i], sizeof own->b[i]);
    }
    MmaOperand columns[8];
    for (int column = 0; column < 8; column++)
        columns[column] = mma_operand(b[column], 1, MMA_K);
    const TensorCoreAdder *adder = emulator_adder();
    for (int row = 0; row < 16; row++) {
        MmaOperand left = mma_operand(a[row], 1, MMA_K);
        for (int column = 0; column < 8; column++) {
            const MmaFragments *owner = lanes[row % 8 * 4 + column / 2];
            float *sum = &owner->sums[row / 8 * 2 + column % 2];
            *sum = mma_accumulate(adder, &left, &columns[column], *sum);
        }
    }
}
