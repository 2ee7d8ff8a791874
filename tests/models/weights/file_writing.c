/* Writing safetensors and PyTorch files, and casting their elements. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include "core/math/rng.h"
#include "models/weights/formats/reader.h"
#include "tests/support/suite.h"

SUITE(weight_writing);

/* Returns a random integer that f32, bf16 and f16 all hold exactly. */
static float value_at(int tensor, int64_t index)
{
    return (float)(random_bits((uint64_t)tensor, (uint64_t)index) % 256) - 128;
}

static bool values_produce(void *tensors, int index, Range rows, float *values, Error *error)
{
    int64_t columns = stored_columns((StoredTensor *)tensors + index);
    cr_assert(rows.count == 1 || rows.count * columns <= MIB);
    for (int64_t i = 0; i < rows.count * columns; i++)
        values[i] = value_at(index, rows.first * columns + i);
    return true;
}

static bool row_produce(void *row, int index, Range rows, float *values, Error *error)
{
    const Text *bytes = row;
    return bytes ? memcpy(values, bytes->bytes, (size_t)bytes->size) != NULL : FAIL_RUN(error, "no values today");
}

static void expect_rectangle(const StoredTensor *tensor, int index, Range rows, Range columns)
{
    float *values = POOL_NEW(test_pool(), float, (rows.count * columns.count));
    ASSERT_OK(stored_read(tensor, rows, columns, values, test_error()));
    int64_t wrong = 0;
    for (int64_t i = 0; i < rows.count * columns.count; i++)
        wrong += values[i] != value_at(index, (rows.first + i / columns.count) * stored_columns(tensor) +
                                                  columns.first + i % columns.count);
    cr_assert_eq(wrong, 0, "%s in %s", tensor->name, tensor->path);
}

static void expect_written(const char *path, const TensorStream *stream, Rng *rng)
{
    TensorFile file;
    ASSERT_OK(tensor_file_open(test_pool(), path, &file, test_error()));
    cr_assert_eq(file.count, stream->count);
    for (int i = 0; i < stream->count; i++) {
        const StoredTensor *given = &stream->tensors[i], *tensor = tensor_file_find(&file, given->name);
        cr_assert(tensor && tensor->type == given->type && tensor->dimensions == given->dimensions);
        cr_assert_arr_eq(tensor->shape, given->shape, sizeof given->shape);
        int64_t height = stored_rows(tensor), width = stored_columns(tensor);
        int alignment = strstr(tensor->path, ".bin") ? 64 : tensor->storage->element_size;
        cr_assert(!height || !width || tensor->storage->offset % alignment == 0);
        expect_rectangle(tensor, i, (Range){0, height}, (Range){0, width});
        expect_rectangle(tensor, i, range_split(height, 3, rng_integer(rng, 0, 2)),
                         range_split(width, 4, rng_integer(rng, 0, 3)));
    }
}

Test(weight_writing, what_is_written_reads_back_in_any_rectangle)
{
    for (int seed = 0; seed < 30; seed++) {
        Rng rng = rng_create("written", seed);
        StoredTensor tensors[6] = {0};
        TensorStream stream = {
            .tensors = tensors, .count = (int)rng_integer(&rng, 1, 6), .produce = values_produce, .context = tensors};
        for (int i = 0; i < stream.count; i++) {
            tensors[i].name = pool_format(test_pool(), "\"é\n.%d", 9 - i);
            tensors[i].type = (StoredType)rng_integer(&rng, STORED_F32, STORED_F16);
            tensors[i].dimensions = (int)rng_integer(&rng, 0, 4);
            for (int axis = 0; axis < tensors[i].dimensions; axis++)
                tensors[i].shape[axis] = rng_integer(&rng, 0, 9);
        }
        const char *folder = pool_format(test_pool(), "seed-%d", seed);
        ASSERT_OK(hf_folder_write_weights(folder, seed % 2, &stream, rng_integer(&rng, 1, 2000), test_error()));
        expect_written(folder, &stream, &rng);
    }
}

Test(weight_writing, large_tensors_are_written_in_chunks_and_read_transposed)
{
    StoredTensor tensors[] = {{.name = "tall", .type = STORED_F16, .dimensions = 2, .shape = {301, 4001}},
                              {.name = "wide", .type = STORED_F32, .dimensions = 1, .shape = {MIB + 3}}};
    TensorStream stream = {.tensors = tensors, .count = 2, .produce = values_produce, .context = tensors};
    Rng rng = rng_create("large", 0);
    for (TensorFormat format = FORMAT_SAFETENSORS; format <= FORMAT_TORCH; format++) {
        ASSERT_OK(tensor_file_write("large", format, &stream, test_error()));
        expect_written("large", &stream, &rng);
    }
    TensorFile file;
    ASSERT_OK(tensor_file_open(test_pool(), "large", &file, test_error()));
    TensorStorage storage = {.offset = file.tensors[0].storage->offset, .element_size = 2, .strides = {1, 4001}};
    StoredTensor transposed = {.name = "transposed",
                               .type = STORED_F16,
                               .dimensions = 2,
                               .shape = {4001, 301},
                               .path = "large",
                               .storage = &storage};
    float *values = POOL_NEW(test_pool(), float, 3000 * 300);
    ASSERT_OK(stored_read(&transposed, (Range){7, 3000}, (Range){1, 300}, values, test_error()));
    int wrong = 0;
    for (int i = 0; i < 3000 * 300; i++)
        wrong += values[i] != value_at(0, (1 + i % 300) * 4001 + 7 + i / 300);
    cr_expect_eq(wrong, 0);
}

Test(weight_writing, shards_may_outnumber_descriptors)
{
    StoredTensor tensors[100];
    for (int i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = (StoredTensor){
            .name = pool_format(test_pool(), "%d", i), .type = STORED_F32, .dimensions = 1, .shape = {2}};
    TensorStream stream = {
        .tensors = tensors, .count = COUNT_OF(tensors), .produce = values_produce, .context = tensors};
    Rng rng = rng_create("shards", 0);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 40}), 0);
    ASSERT_OK(hf_folder_write_weights("a", FORMAT_SAFETENSORS, &stream, 16, test_error()));
    ASSERT_OK(hf_folder_write_weights("b", FORMAT_TORCH, &stream, 16, test_error()));
    expect_written("a/model.safetensors.index.json", &stream, &rng);
    expect_written("b/pytorch_model.bin.index.json", &stream, &rng);
    cr_expect(path_exists("a/model-00050-of-00050.safetensors") && path_exists("b/pytorch_model-00001-of-00050.bin"));
    EXPECT_CONTAINS(text_get("a/model.safetensors.index.json").bytes, "\"total_size\": 800");
}

Test(weight_writing, the_bytes_depend_on_neither_name_nor_time)
{
    StoredTensor tensor = {.name = "a", .type = STORED_BF16, .dimensions = 2, .shape = {3, 5}};
    TensorStream stream = {.tensors = &tensor, .count = 1, .produce = values_produce, .context = &tensor};
    for (TensorFormat format = FORMAT_SAFETENSORS; format <= FORMAT_TORCH; format++) {
        const char *names[] = {"UTC0", "EAST-13"};
        for (int i = 0; i < 2; i++) {
            setenv("TZ", names[i], 1);
            tzset();
            ASSERT_OK(tensor_file_write(names[i], format, &stream, test_error()));
        }
        Text first = text_get(names[0]), second = text_get(names[1]);
        cr_assert_eq(first.size, second.size);
        cr_expect_arr_eq(first.bytes, second.bytes, (size_t)first.size);
        if (format == FORMAT_SAFETENSORS)
            EXPECT_CONTAINS(first.bytes + 8, "\"__metadata__\":{\"format\":\"pt\"}");
    }
}

Test(weight_writing, every_16_bit_value_survives_a_round_trip_and_ties_go_to_even)
{
    for (StoredType type = STORED_BF16; type <= STORED_F16; type++) {
        int wrong = 0;
        for (int bits = 0; bits <= UINT16_MAX; bits++) {
            float value = half_to_float(type, (uint16_t)bits), next = half_to_float(type, (uint16_t)(bits + 1));
            wrong += half_from_float(type, value) != bits;
            if (!isfinite(value) || !isfinite(next))
                continue;
            float tie = (float)(((double)value + next) / 2);
            wrong += half_from_float(type, tie) != bits + bits % 2;
            wrong += half_from_float(type, nextafterf(tie, value)) != bits;
            wrong += half_from_float(type, nextafterf(tie, next)) != bits + 1;
        }
        cr_expect_eq(wrong, 0, "%s", stored_type_names[type]);
        cr_expect(isnan(half_to_float(type, half_from_float(type, float_from_bits(0x7f800001)))));
    }
    cr_expect(half_to_float(STORED_F16, 1) == 0x1p-24f && half_to_float(STORED_F16, 0xfbff) == -65504);
}

Test(weight_writing, an_overflow_or_the_error_of_the_stream_stops_the_write)
{
    /* The largest f16 is 65504, and values from 65520 on round to infinity. */
    float row[] = {65519, INFINITY, NAN};
    StoredTensor tensor = {.name = "big", .type = STORED_F16, .dimensions = 1, .shape = {3}};
    TensorStream stream = {
        .tensors = &tensor, .count = 1, .produce = row_produce, .context = &(Text){(char *)row, sizeof row}};
    for (TensorFormat format = FORMAT_SAFETENSORS; format <= FORMAT_TORCH; format++) {
        row[0] = 65519;
        ASSERT_OK(tensor_file_write("w", format, &stream, test_error()));
        row[0] = -65520;
        expect_refused(tensor_file_write("w", format, &stream, test_error()),
                       "'big' holds -65520, which overflows f16");
        cr_assert_not(tensor_file_write("w", format, &(TensorStream){&tensor, 1, row_produce}, test_error()));
        cr_expect_str_eq(test_error()->message, "no values today");
    }
}

Test(weight_writing, a_full_disk_is_a_failure_that_names_the_file)
{
    StoredTensor tensor = {.name = "a", .type = STORED_F32, .dimensions = 2, .shape = {40, 50}};
    TensorStream stream = {.tensors = &tensor, .count = 1, .produce = values_produce, .context = &tensor};
    struct rlimit usual;
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    for (TensorFormat format = FORMAT_SAFETENSORS; format <= FORMAT_TORCH; format++) {
        ASSERT_OK(tensor_file_write("whole", format, &stream, test_error()));
        for (int64_t limit = path_size("whole") - 1; limit > 0; limit -= 997) {
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)limit, usual.rlim_max});
            bool ok = tensor_file_write("full", format, &stream, test_error());
            setrlimit(RLIMIT_FSIZE, &usual);
            cr_assert(!ok && test_error()->kind == ERROR_FAILED, "format %d, limit %lld", format, (long long)limit);
            EXPECT_CONTAINS(test_error()->message, "cannot write full: ");
        }
    }
}
