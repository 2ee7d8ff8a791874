/* Files that PyTorch and safetensors wrote, whole and damaged. tests/fixtures/formats/generate.py made them. */
#include <sys/stat.h>
#include <unistd.h>

#include "core/math/rng.h"
#include "models/weights/formats/pickle.h"
#include "tests/support/suite.h"

SUITE(weight_files);

#define BYTES(literal) ((Text){literal, sizeof(literal) - 1})

static const char *fixture(const char *name)
{
    return path_join(test_pool(), SOURCE_FOLDER "/tests/fixtures/formats", name);
}

static void fixture_copy(const char *name, const char *path)
{
    Text text = text_get(fixture(name));
    bytes_put(path, text.bytes, text.size);
}

static TensorFile file_at(const char *path)
{
    TensorFile file;
    ASSERT_OK(tensor_file_open(test_pool(), path, &file, test_error()));
    return file;
}

static void expect_open_refused(const char *path, const char *fragment)
{
    expect_refused(tensor_file_open(test_pool(), path, &(TensorFile){0}, test_error()), fragment);
    EXPECT_CONTAINS(test_error()->message, path);
}

/* Returns the tensors' names, types and shapes, such as "a:f32[2,3] b:integer[]". */
static const char *contents_describe(TensorFile file)
{
    static const char *const types[] = {"f32", "bf16", "f16", "integer", "other"};
    const char *text = "";
    for (const StoredTensor *tensor = file.tensors; tensor < file.tensors + file.count; tensor++) {
        cr_expect_eq(tensor_file_find(&file, tensor->name), tensor);
        text = pool_format(test_pool(), "%s%s%s:%s[", text, text[0] ? " " : "", tensor->name, types[tensor->type]);
        for (int i = 0; i < tensor->dimensions; i++)
            text = pool_format(test_pool(), "%s%s%lld", text, i ? "," : "", (long long)tensor->shape[i]);
        text = pool_format(test_pool(), "%s]", text);
    }
    return text;
}

static Range range_random(Rng *rng, int64_t total)
{
    int64_t first = rng_integer(rng, 0, total);
    return (Range){first, rng_integer(rng, 0, total - first)};
}

/* In the fixtures, element i of a tensor is i - 3 for integers, and i / 4 - 3 for floats. */
static void expect_fixture_values(const StoredTensor *tensor)
{
    int64_t width = stored_columns(tensor), height = stored_rows(tensor), integers[64];
    float values[64];
    if (tensor->type == STORED_INTEGER) {
        ASSERT_OK(stored_read_integers(tensor, integers, test_error()));
        for (int64_t i = 0; i < width * height; i++)
            cr_assert_eq(integers[i], i - 3);
    }
    for (int seed = 0; tensor->type <= STORED_F16 && seed < 30; seed++) {
        Rng rng = rng_create("rectangle", seed);
        Range rows = seed ? range_random(&rng, height) : (Range){0, height};
        Range columns = seed ? range_random(&rng, width) : (Range){0, width};
        ASSERT_OK(stored_read(tensor, rows, columns, values, test_error()));
        for (int64_t i = 0; i < rows.count * columns.count; i++) {
            int64_t index = (rows.first + i / columns.count) * width + columns.first + i % columns.count;
            cr_assert_eq(values[i], (float)index / 4 - 3, "%s in %s, seed %d", tensor->name, tensor->path, seed);
        }
    }
}

#define PLAIN                                                                                                \
    "bf16:bf16[2,3,4] empty:f32[0,4] f16:f16[7] f32:f32[3,5] f8:other[4] i32:integer[2,3] i64:integer[1,5] " \
    "scalar:f32[]"
#define VIEWS                                                                                               \
    "expanded:f32[1,5] head:f32[4,6] permuted:f32[2,3,4,2] tied:f32[4,6] top:f32[2,6] transposed:f32[5,3] " \
    "window:f32[3,4]"
#define CHECKPOINT "a.weight:f32[2,3] b.module.bias:f32[3]"
#define SHARDS "bf16:bf16[2,3,4] f32:f32[3,5] i32:integer[2,3]"

Test(weight_files, every_way_of_saving_gives_the_saved_names_shapes_and_values)
{
    static const char *const cases[][2] = {{"plain.safetensors", PLAIN},
                                           {"plain.pt", PLAIN},
                                           {"views.pt", VIEWS},
                                           {"legacy.pt", VIEWS},
                                           {"checkpoint.pt", CHECKPOINT},
                                           {"protocol5.pt", CHECKPOINT},
                                           {"safetensors-shards", SHARDS},
                                           {"torch-shards", SHARDS},
                                           {"torch-shards/pytorch_model.bin.index.json", SHARDS}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        TensorFile file = file_at(fixture(cases[i][0]));
        cr_assert_str_eq(contents_describe(file), cases[i][1]);
        cr_expect_null(tensor_file_find(&file, "absent"));
        for (int t = 0; t < file.count; t++)
            expect_fixture_values(&file.tensors[t]);
    }
}

Test(weight_files, a_folder_gives_the_file_that_transformers_takes_and_content_tells_the_format)
{
    fixture_copy("plain.safetensors", "m/consolidated.safetensors");
    expect_open_refused("m", "model.safetensors.index.json, pytorch_model.bin or pytorch_model.bin.index.json");
    fixture_copy("views.pt", "m/a");
    text_put("m/pytorch_model.bin.index.json", "\xef\xbb\xbf\r\n{\"weight_map\": {\"module.top\": \"a\"}}");
    cr_expect_str_eq(contents_describe(file_at("m")), VIEWS);
    fixture_copy("plain.safetensors", "m/pytorch_model.bin");
    cr_expect_str_eq(contents_describe(file_at("m")), PLAIN);
    text_put("m/model.safetensors.index.json", "{\"weight_map\": {\"top\": \"a\"}}");
    cr_expect_str_eq(contents_describe(file_at("m")), VIEWS);
    fixture_copy("checkpoint.pt", "m/model.safetensors");
    cr_expect_str_eq(contents_describe(file_at("m")), CHECKPOINT);
    text_put("m/config.json", "{\"transformers_weights\": \"consolidated.safetensors\"}");
    cr_expect_str_eq(contents_describe(file_at("m")), PLAIN);
    text_put("m/config.json", "{\"transformers_weights\": \"../m/a\"}");
    expect_open_refused("m", "transformers_weights in its config.json must name a file inside the folder");
}

Test(weight_files, every_truncation_is_refused)
{
    static const char *const names[] = {"plain.safetensors", "views.pt", "legacy.pt"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        fixture_copy(names[i], "cut");
        for (int64_t size = path_size("cut") - 1; size >= 0; size--) {
            cr_assert_eq(truncate("cut", size), 0);
            expect_open_refused("cut", "cut: ");
        }
    }
}

Test(weight_files, a_changed_byte_is_refused_or_leaves_every_tensor_readable)
{
    static const char *const names[] = {"plain.safetensors", "views.pt", "legacy.pt"};
    for (int seed = 0; seed < 1500; seed++) {
        Rng rng = rng_create("damage", seed);
        Text text = text_get(fixture(names[seed % 3]));
        text.bytes[rng_integer(&rng, 0, text.size - 1)] = (char)rng_integer(&rng, 0, 255);
        bytes_put("changed", text.bytes, text.size);
        TensorFile file;
        bool opened = tensor_file_open(test_pool(), "changed", &file, test_error());
        cr_assert(opened || test_error()->kind == ERROR_INPUT, "seed %d", seed);
        for (int i = 0; opened && i < file.count; i++) {
            const StoredTensor *tensor = &file.tensors[i];
            Range rows = {0, stored_rows(tensor)}, columns = {0, stored_columns(tensor)};
            float *values = POOL_NEW(test_pool(), float, (rows.count * columns.count));
            cr_assert(tensor->type > STORED_F16 || stored_read(tensor, rows, columns, values, test_error()),
                      "seed %d: %s", seed, test_error()->message);
        }
    }
}

Test(weight_files, a_read_names_a_wrong_type_and_a_file_that_shrank)
{
    fixture_copy("plain.safetensors", "w");
    TensorFile file = file_at("w");
    const StoredTensor *f32 = tensor_file_find(&file, "f32");
    Range one = {0, 1};
    expect_refused(stored_read(tensor_file_find(&file, "f8"), one, one, &(float){0}, test_error()), "'f8' is F8_E4M3");
    expect_refused(stored_read_integers(f32, &(int64_t){0}, test_error()), "w: tensor 'f32' is F32");
    cr_assert_eq(truncate("w", 8), 0);
    expect_refused(stored_read(f32, one, one, &(float){0}, test_error()), "w: cannot read tensor 'f32'");
}

Test(weight_files, unsafe_or_inconsistent_state_dicts_are_refused)
{
    static const char *const cases[][2] = {
        {"command.pt", "'posix.mkdir'"},
        {"module.pt", "'torch.nn.modules.linear.Identity'"},
        {"negated.pt", "negated"},
        {"big-endian.pt", "big-endian"},
        {"short-storage.pt", "'f32': its storage should have 60 bytes, but has 56"},
        {"no-storage.pt", "'f32': cannot open 'data/0'"},
        {"long-strides.pt", "'f32': its storage of 15 elements is too short"},
        {"compressed.pt", "compressed, which"},
        {"pickles/plain.pkl", "a pickle that torch.save did not write"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_open_refused(fixture(cases[i][0]), cases[i][1]);
    cr_expect(path_is_absent("ran"));

    Text legacy = text_get(fixture("legacy.pt"));
    *(char *)memchr(legacy.bytes, 0x88, (size_t)legacy.size) = '\x89'; /* little_endian is its first True */
    bytes_put("legacy", legacy.bytes, legacy.size);
    expect_open_refused("legacy", "big-endian");
}

static bool pickle_try(Text text, Pickle *pickle)
{
    FILE *file = fmemopen(text.bytes, (size_t)text.size, "rb");
    bool ok = pickle_read(test_pool(), file, pickle, test_error());
    fclose(file);
    return ok;
}

Test(weight_files, pickles_are_bounded_and_may_come_from_python_2)
{
    Pickle pickle;
    ASSERT_OK(pickle_try(BYTES("ccollections\nOrderedDict\nq\1]](U\1k\x8a\2\0\xff"
                               "ea\x85R."),
                         &pickle));
    cr_expect_eq(pickled_find(pickle.root, "k")->integer, -256);
    expect_refused(pickle_try(BYTES("\x8c\2os\x8c\6system\x93."), &pickle), "'os.system'");
    expect_refused(pickle_try(BYTES("(ios\nsystem\n."), &pickle), "opcode 0x69");
    expect_refused(pickle_try(BYTES("X\xff\xff\xff\xff"), &pickle), "limit of 64 MiB");
    expect_refused(pickle_try(BYTES("Nr\xff\xff\xff\x7f."), &pickle), "damaged");
    expect_refused(pickle_try(BYTES("N(\x85."), &pickle), "damaged");
    Text flood = {POOL_NEW(test_pool(), char, 2 * MAX_HEADER_VALUES + 2), 2 * MAX_HEADER_VALUES + 2};
    memset(flood.bytes, '(', (size_t)flood.size);
    expect_refused(pickle_try(flood, &pickle), "deeper than the limit of 1000");
    memset(flood.bytes, 0x80, (size_t)flood.size);
    expect_refused(pickle_try(flood, &pickle), "4,000,000 operations");
}

#define ENTRY(name, shape, offsets) \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

/* Writes a file with this header and `size` bytes of zeros, which take no space on the disk. */
static void safetensors_put(const char *path, const char *entries, int64_t size)
{
    char *bytes = pool_format(test_pool(), "12345678{%s}", entries);
    int64_t length = (int64_t)strlen(bytes) - 8;
    bytes_put(path, memcpy(bytes, &length, 8), 8 + length);
    cr_assert_eq(truncate(path, 8 + length + size), 0);
}

Test(weight_files, inconsistent_safetensors_are_refused)
{
    static const char *const cases[][2] = {
        {ENTRY("a", "3", "0,8"), "'a' needs 12 bytes"},
        {ENTRY("a", "3", "0,12"), "ends before tensor 'a'"},
        {ENTRY("a", "2", "0,8") "," ENTRY("b", "1", "4,8"), "'a' and 'b' overlap"},
        {ENTRY("a", "1", "4,8"), "before tensor 'a' belong to no tensor"},
        {ENTRY("a", "1", "0,4"), "last 4 bytes"},
        {ENTRY("a", "1", "0,4") "," ENTRY("a", "1", "4,8"), "duplicate"},
        {ENTRY("a", "1", "0,4") "," ENTRY("_orig_mod.module.a", "1", "4,8"), "two tensors are named 'a'"},
        {ENTRY("a", "-1,-2", "0,8"), "'a' has an impossible shape"},
        {ENTRY("a", "4294967296,4294967296", "0,0"), "'a' has an impossible shape"},
        {ENTRY("a", "1,1,1,1,1,1,1,1,2", "0,8"), "9 dimensions"},
        {ENTRY("a", "2", "8,0"), "'a' lacks a valid"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        safetensors_put("weights", cases[i][0], 8);
        expect_open_refused("weights", cases[i][1]);
    }
    bytes_put("long", "\1\0\0\4\0\0\0\0{", 9);
    cr_assert_eq(truncate("long", 65 * MIB), 0);
    expect_open_refused("long", "limit of 64 MiB");
}

Test(weight_files, a_slice_of_a_huge_file_is_read_alone)
{
    safetensors_put("huge", ENTRY("a", "1000000,100000", "0,400000000000"), 400000000000 - 4);
    FILE *end = fopen("huge", "ab");
    cr_assert(fwrite(&(float){7}, 4, 1, end) == 1 && fclose(end) == 0);
    float values[4];
    ASSERT_OK(stored_read(file_at("huge").tensors, (Range){999998, 2}, (Range){99998, 2}, values, test_error()));
    cr_expect(values[0] == 0 && values[1] == 0 && values[2] == 0 && values[3] == 7);
}

Test(weight_files, bad_indexes_and_stand_ins_are_refused)
{
    static const char *const cases[][2] = {
        {"{\"weight_map\": {\"f32\": \"gone\"}}", "cannot read m/gone"},
        {"{\"weight_map\": {\"other\": \"a\"}}", "'other' in a, which lacks it"},
        {"{\"weight_map\": {\"f32\": \"a\", \"f16\": \"b\"}}", "in m/a and m/b"},
        {"{\"weight_map\": {\"f32\": \"../m/a\"}}", "inside its folder"},
        {"{\"weight_map\": {\"f32\": \"/a\"}}", "inside its folder"},
        {"{\"weight_map\": {\"f32\": 1}}", "inside its folder"},
        {"{\"weight_map\": {\"f32\": \"model.safetensors\"}}", "neither safetensors"},
        {"{\"weight_map\": {\"f32\": \"pipe\"}}", "not a regular file"},
        {"{\"weight_map\": {}}", "no tensors"},
        {"{\"vocab_size\": 3}", "without a weight_map"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"},
        {"<!DOCTYPE html>", "neither safetensors"},
        {"GGUF\3", "neither safetensors"},
    };
    fixture_copy("plain.safetensors", "m/a");
    fixture_copy("plain.pt", "m/b");
    cr_assert_eq(mkfifo("m/pipe", 0600), 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put("m/model.safetensors", cases[i][0]);
        expect_open_refused("m/model.safetensors", cases[i][1]);
    }
}
