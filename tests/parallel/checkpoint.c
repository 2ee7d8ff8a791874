/* Distributed checkpoints on one rank: reading other slices than were saved, and damaged or hostile files. */
#include "parallel/checkpoint/checkpoint.h"

#include <hdf5.h>
#include <signal.h>
#include <sys/resource.h>

#include "tests/support/backends.h"
#include "tests/support/suite.h"

SUITE(checkpoint);

static const World alone = {.size = 1};

/* Returns a slice of the 4 x 3 tensor "group/w". */
static Slice slice_of_w(Range rows, Range columns)
{
    return (Slice){
        .name = "group/w",
        .values = tensor_shape(DTYPE_F32, rows.count, columns.count),
        .first_row = rows.first,
        .first_column = columns.first,
        .global_rows = 4,
        .global_columns = 3,
    };
}

/* Saves rows 1 and 2 of that tensor in the folder "saved". */
static Backend *checkpoint_make(void)
{
    Backend *backend = test_backend_open(test_pool(), TEST_REFERENCE, 1);
    Slice slice = slice_of_w((Range){1, 2}, (Range){0, 3});
    slice.values.data = (float[]){10, 11, 12, 20, 21, 22};
    ASSERT_OK(checkpoint_save_shards(&(SliceList){&slice, 1}, 1, (CheckpointAssets){0},
                                     json_own(test_pool(), json_object()), "saved", test_error()));
    return backend;
}

static bool slice_load(Backend *backend, Slice slice, float *values)
{
    Checkpoint checkpoint;
    slice.values.data = values;
    return checkpoint_open(test_pool(), "saved", &checkpoint, test_error()) &&
           checkpoint_load(&alone, backend, &checkpoint, (SliceList){&slice, 1}, test_error());
}

Test(checkpoint, a_reader_takes_any_rectangle_and_notices_what_is_missing)
{
    Backend *backend = checkpoint_make();
    float values[4];
    Slice saved_part = slice_of_w((Range){1, 2}, (Range){1, 2});
    ASSERT_OK(slice_load(backend, saved_part, values));
    cr_expect_arr_eq(values, ((float[]){11, 12, 21, 22}), sizeof values);

    Slice with_unsaved_row = slice_of_w((Range){2, 2}, (Range){0, 2});
    expect_refused(slice_load(backend, with_unsaved_row, values), "each element of group/w");
    Slice other_name = saved_part;
    other_name.name = "other/w";
    expect_refused(slice_load(backend, other_name, values), "each element of other/w");
    Slice other_shape = saved_part;
    other_shape.global_rows = 5;
    expect_refused(slice_load(backend, other_shape, values), "is 4 x 3, but the model needs 5 x 3");
}

Test(checkpoint, one_flipped_bit_is_noticed)
{
    Backend *backend = checkpoint_make();
    Text file = text_get("saved/rank-00000.h5");
    file.bytes[file.size - 2] ^= 1;
    bytes_put("saved/rank-00000.h5", file.bytes, file.size);
    float value = 0;
    expect_refused(slice_load(backend, slice_of_w((Range){1, 1}, (Range){0, 1}), &value), "rank-00000.h5 is damaged");
}

Test(checkpoint, foreign_manifests_are_refused)
{
    Checkpoint checkpoint;
    text_put("manifest.json", "{\"format_version\": 3, \"files\": []}");
    expect_refused(checkpoint_open(test_pool(), ".", &checkpoint, test_error()),
                   "format_version is 3, but this MINX reads only up to 2");
    text_put("manifest.json",
             "{\"format_version\": 1, \"files\": [{\"name\": \"../x\", \"bytes\": 1, \"sha256\": \"\"}]}");
    expect_refused(checkpoint_open(test_pool(), ".", &checkpoint, test_error()), "outside the checkpoint");
}

/* The manifest's digests cover only the files that it lists. */
Test(checkpoint, values_that_lie_in_another_file_are_refused)
{
    Backend *backend = test_backend_open(test_pool(), TEST_REFERENCE, 1);
    Slice slice = {.name = "w", .values = tensor_shape(DTYPE_F32, 1, 1), .global_rows = 1, .global_columns = 1};
    slice.values.data = (float[]){10};
    ShardFile other;
    SliceList slices = {&slice, 1};
    ASSERT_OK(shard_file_create(test_pool(), "other.h5", slices, &other, test_error()) &&
              shard_file_write_values(&other, NULL, slices, test_error()));
    hid_t file = H5Fcreate("shard.h5", H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT);
    hid_t space = H5Screate_simple(2, (hsize_t[]){1, 1}, NULL);
    hid_t raw = H5Pcreate(H5P_DATASET_CREATE);
    hid_t mapped = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_external(raw, "other.h5", other.offsets[0], sizeof(float));
    H5Pset_virtual(mapped, space, "other.h5", "w", space);
    cr_assert(H5Dclose(H5Dcreate2(file, "raw", H5T_IEEE_F32LE, space, H5P_DEFAULT, raw, H5P_DEFAULT)) >= 0 &&
              H5Dclose(H5Dcreate2(file, "mapped", H5T_IEEE_F32LE, space, H5P_DEFAULT, mapped, H5P_DEFAULT)) >= 0 &&
              H5Lcreate_external("other.h5", "w", file, "linked", H5P_DEFAULT, H5P_DEFAULT) >= 0);
    H5Pclose(raw);
    H5Pclose(mapped);
    H5Sclose(space);
    H5Fclose(file);
    for (const char *const *name = (const char *[]){"raw", "mapped", "linked", NULL}; *name; name++) {
        slice.name = *name;
        expect_refused(shard_file_read(backend, "shard.h5", slices, &(int64_t){0}, test_error()),
                       "does not lie in that file");
    }
}

/* Each of these would show h5py other values than MINX reads. */
Test(checkpoint, a_shard_that_gives_its_slices_further_names_is_refused)
{
    checkpoint_make();
    Text sound = text_get("saved/rank-00000.h5");
    static const char *const messages[] = {"shard.h5: alias is a link", "a group that cannot be read, or that has two"};
    for (int hard = 0; hard < 2; hard++) {
        bytes_put("shard.h5", sound.bytes, sound.size);
        hid_t file = H5Fopen("shard.h5", H5F_ACC_RDWR, H5P_DEFAULT);
        herr_t linked = hard ? H5Lcreate_hard(file, "group", file, "alias", H5P_DEFAULT, H5P_DEFAULT)
                             : H5Lcreate_soft("group", file, "alias", H5P_DEFAULT, H5P_DEFAULT);
        cr_assert(linked >= 0 && H5Fclose(file) >= 0);
        expect_refused(shard_file_list(test_pool(), "shard.h5", &(SliceList){0}, test_error()), messages[hard]);
    }
}

Test(checkpoint, a_second_shard_with_the_same_elements_or_another_shape_is_noticed)
{
    Backend *backend = test_backend_open(test_pool(), TEST_REFERENCE, 1);
    Slice whole = slice_of_w((Range){0, 4}, (Range){0, 3});
    Slice repeated = slice_of_w((Range){3, 1}, (Range){0, 1});
    Slice beyond = slice_of_w((Range){4, 1}, (Range){0, 1});
    beyond.global_rows = 5;
    float values[12] = {0};
    whole.values.data = repeated.values.data = beyond.values.data = values;
    Slice *extras[] = {&repeated, &beyond};
    static const char *const messages[] = {"each element of group/w exactly once",
                                           "is 5 x 3, but the model needs 4 x 3"};
    for (int i = 0; i < COUNT_OF(extras); i++) {
        ASSERT_OK(checkpoint_save_shards((SliceList[]){{&whole, 1}, {extras[i], 1}}, 2, (CheckpointAssets){0},
                                         json_own(test_pool(), json_object()), "saved", test_error()));
        expect_refused(slice_load(backend, whole, values), messages[i]);
    }
}

Test(checkpoint, a_manifest_that_could_not_be_read_back_is_not_saved)
{
    char *filler = memset(POOL_NEW(test_pool(), char, DOCUMENT_MAX_BYTES + 1), 'x', DOCUMENT_MAX_BYTES);
    json_t *description = json_own(test_pool(), json_pack("{s:s}", "filler", filler));
    cr_expect_not(checkpoint_save_shards(NULL, 0, (CheckpointAssets){0}, description, "saved", test_error()));
    EXPECT_CONTAINS(test_error()->message, "larger than the 16 MiB that can be read back");
    cr_expect(path_is_absent("saved") && path_is_absent("saved.partial"));
}

/* The values' bytes are written long after the file has got its size. */
Test(checkpoint, a_write_that_is_cut_short_fails)
{
    Slice slice = {
        .name = "group/w", .values = tensor_shape(DTYPE_F32, 100, 100), .global_rows = 100, .global_columns = 100};
    slice.values.data = POOL_NEW(test_pool(), float, tensor_numel(slice.values));
    ShardFile file;
    ASSERT_OK(shard_file_create(test_pool(), "shard.h5", (SliceList){&slice, 1}, &file, test_error()));
    signal(SIGXFSZ, SIG_IGN);
    rlim_t one_byte_short = (rlim_t)(file.offsets[0] + tensor_bytes(slice.values) - 1);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){one_byte_short, RLIM_INFINITY}), 0);
    cr_expect_not(shard_file_write_values(&file, NULL, (SliceList){&slice, 1}, test_error()));
    EXPECT_CONTAINS(test_error()->message, "cannot write shard.h5: File too large");
}

/* A tensor-parallel rank's leaves may cover none of a narrow tensor's columns. */
Test(checkpoint, a_slice_without_columns_is_saved_beside_the_others)
{
    Backend *backend = test_backend_open(test_pool(), TEST_REFERENCE, 1);
    Slice slices[] = {{.name = "empty", .values = tensor_shape(DTYPE_F32, 2, 0), .global_rows = 2, .global_columns = 1},
                      {.name = "full", .values = tensor_shape(DTYPE_F32, 2, 1), .global_rows = 2, .global_columns = 1}};
    slices[0].values.data = slices[1].values.data = (float[]){10, 20};
    ASSERT_OK(checkpoint_save_shards(&(SliceList){slices, 2}, 1, (CheckpointAssets){0},
                                     json_own(test_pool(), json_object()), "saved", test_error()));
    float values[2];
    ASSERT_OK(slice_load(backend, slices[0], values) && slice_load(backend, slices[1], values));
    cr_expect_arr_eq(values, ((float[]){10, 20}), sizeof values);
}
