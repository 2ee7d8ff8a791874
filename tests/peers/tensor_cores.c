/* Compares the model of the tensor cores with the results that Faizan Khattak and Mantas Mikaitis recorded on real GPUs
 * (arXiv:2512.07004). Line n of a GPU's four files is one case of d = c + a . b: floats' bits, in hexadecimal for a and
 * b and in binary for c and d. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/math/portable_math.h"
#include "kernels/tensor_core.h"

enum { A, B, C, D, FILES, RECORDED_CASES = 5000, MAX_SHOWN = 3 };

static const struct {
    const char *name;
    const TensorCoreAdder *adder;
} gpus[] = {{"H100", &hopper_adder}, {"B200", &hopper_adder}, {"A100", &ampere_adder}};

/* Gives the count of the line's words, which is 0 at the end of the file. */
static int line_read(FILE *file, int base, uint32_t words[MMA_K])
{
    char line[1024];
    int count = 0;
    for (char *at = fgets(line, sizeof line, file), *end = NULL; at && count < MMA_K; at = end, count++) {
        words[count] = (uint32_t)strtoul(at, &end, base);
        if (end == at)
            break;
    }
    return count;
}

/* Gives how many cases the model matches, up to the first that cannot be read. */
static int cases_match(FILE *const files[FILES], const TensorCoreAdder *adder)
{
    int matches = 0;
    for (int line = 1;; line++) {
        uint32_t words[FILES][MMA_K] = {0};
        int counts[FILES];
        for (int i = 0; i < FILES; i++)
            counts[i] = line_read(files[i], i < C ? 16 : 2, words[i]);
        if (!counts[A] || counts[B] != counts[A] || counts[C] != 1 || counts[D] != 1)
            return matches;
        uint16_t terms[2][MMA_K];
        for (int i = 0; i < 2 * MMA_K; i++)
            terms[i % 2][i / 2] = (uint16_t)(words[i % 2][i / 2] >> 16);
        uint32_t model = float_bits(mma_chain(adder, terms[A], terms[B], counts[A], float_from_bits(words[C][0])));
        matches += model == words[D][0];
        if (model != words[D][0] && line - matches <= MAX_SHOWN)
            printf("line %d: recorded %08x, the model gives %08x\n", line, words[D][0], model);
    }
}

static bool gpu_check(const char *folder, const char *gpu, const TensorCoreAdder *adder)
{
    FILE *files[FILES] = {0};
    bool opened = true;
    for (int i = 0; opened && i < FILES; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s/%c_%s_%s.txt", folder, gpu, "abcd"[i], gpu, i < C ? "bf16" : "fp32");
        files[i] = fopen(path, "r");
        opened = files[i] != NULL;
        if (!opened)
            perror(path);
    }
    int matches = opened ? cases_match(files, adder) : 0;
    for (int i = 0; i < FILES && files[i]; i++)
        fclose(files[i]);
    printf("%s: the %s adder gives %d of the %d recorded results\n", gpu, adder->name, matches, RECORDED_CASES);
    return matches == RECORDED_CASES;
}

int main(int argc, char **argv)
{
    if (argc != 3 || strcmp(argv[1], "--vectors") != 0) {
        fprintf(stderr,
                "Usage: tests/peers/run.sh tensor_cores --vectors FOLDER, which holds H100/, B200/ and A100/\n");
        return 2;
    }
    bool passed = true;
    for (int i = 0; i < COUNT_OF(gpus); i++)
        passed &= gpu_check(argv[2], gpus[i].name, gpus[i].adder);
    return !passed;
}
