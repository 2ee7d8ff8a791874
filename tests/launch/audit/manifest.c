/* The manifest is true to the tree. A failure here asks for a row in launch/audit/manifest/manifest.yaml. */
#include "core/config/yaml.h"
#include "kernels/check/check.h"
#include "tests/launch/support/shell.h"
#include "tests/support/backends.h"

SHELL_SUITE(manifest);

#define FOR_ROWS(row, rows)                                                          \
    for (size_t row##_index = 0; row##_index < json_array_size(rows); row##_index++) \
        for (json_t *row = json_array_get(rows, row##_index); row; row = NULL) // NOLINT(bugprone-macro-parentheses)

static json_t *manifest_get(void)
{
    return json_parse_or_fail(shell_ok("minx-audit manifest --json").out);
}

static json_t *row_find(json_t *rows, const char *name)
{
    FOR_ROWS (row, rows)
        if (strcmp(TEXT_AT(row, "name"), name) == 0)
            return row;
    return NULL;
}

static const char *dumped(const json_t *value)
{
    return json_format(test_pool(), value, JSON_ENCODE_ANY);
}

static const char *in_tree(const char *path)
{
    cr_assert_not_null(path);
    return path_join(test_pool(), SOURCE_FOLDER, path);
}

static void kernel_expect(json_t *operators, const char *name, const char *operator_name, int version)
{
    const char *definitions[][2] = {
        {"reference", "\nvoid reference_%s("}, {"avx2", "\nvoid VECTOR_NAME(%s)("},
        {"avx512", "\nvoid VECTOR_NAME(%s)("}, {"neon", "\nvoid VECTOR_NAME(%s)("},
        {"cuda_exact", "\nvoid cuda_%s("},     {"cuda_fast", "\nvoid cuda_%s("},
    };
    json_t *row = row_find(operators, operator_name);
    cr_assert(row && INTEGER_AT(row, "version") == version, "%s", name);
    for (int i = 0; i < COUNT_OF(definitions); i++) {
        const char *source = TEXT_AT(json_at(json_at(row, "implementations"), definitions[i][0]), "source");
        cr_assert_not_null(source, "%s has no definition for %s", name, definitions[i][0]);
        cr_expect(strstr(text_get(in_tree(source)).bytes, pool_format(test_pool(), definitions[i][1], name)),
                  "%s is not in %s", name, source);
    }
}

Test(manifest, every_operator_has_its_version_and_its_file_in_each_backend)
{
    json_t *manifest = manifest_get();
    json_t *operators = json_at(manifest, "operators");
#define KERNEL_EXPECT(name, Args, subject, operator_name, version, file) \
    kernel_expect(operators, #name, operator_name, version);
    KERNEL_LIST(KERNEL_EXPECT)
    FOR_ROWS (row, operators) {
        const char *source = TEXT_AT(row, "implementations.reference.source");
        cr_expect(source && path_exists(in_tree(source)), "%s needs a row in host_operators", TEXT_AT(row, "name"));
    }
    for (int i = KERNELS_REFERENCE; kernel_set_names[i]; i++)
        cr_expect_not_null(row_find(json_at(manifest, "back_ends"), kernel_set_names[i]), "%s", kernel_set_names[i]);
}

static json_t *implementation_find(json_t *operators, KernelId id, const char *backend)
{
    return json_at(json_at(row_find(operators, kernel_infos[id].operator_name), "implementations"), backend);
}

static bool method_is_listed(json_t *implementation, const char *words)
{
    return strstr(dumped(json_at(implementation, "methods")), words) != NULL;
}

Test(manifest, it_says_which_cpu_kernels_call_the_reference)
{
#define REFERENCE_CALL(name, ...) "reference_" #name "(",
    static const char *const calls[] = { KERNEL_LIST(REFERENCE_CALL) };
    json_t *operators = json_at(manifest_get(), "operators");
    for (KernelId id = 0; id < KERNEL_COUNT; id++) {
        json_t *cpu = implementation_find(operators, id, "neon");
        bool is_called = strstr(text_get(in_tree(TEXT_AT(cpu, "source"))).bytes, calls[id]) != NULL;
        cr_expect_eq(method_is_listed(cpu, "the reference"), is_called, "%s", calls[id]);
    }
}

/* Each kernel runs on the emulated GPU, which counts what it is asked to do. */
Test(manifest, it_says_which_gpu_kernels_use_cublas_or_the_tensor_cores)
{
    enum { SEEDS = 2 }; /* an unaligned case, and an aligned one */
    json_t *operators = json_at(manifest_get(), "operators");
    Backend *gpu = test_backend_open(test_pool(), TEST_CUDA_MPI, 1);
    for (KernelId id = 0; id < KERNEL_COUNT; id++) {
        for (int fast = 0; fast < 2; fast++) {
            int64_t cublas_before = test_gpu_counter("emulated_heuristic_calls");
            int64_t mma_before = test_gpu_counter("emulated_mma_instructions");
            KernelReport report;
            CheckConfig config = {.fast = fast, .brief = true};
            ASSERT_OK(kernel_check(gpu, &kernel_cases[id], config, SEEDS, &report, test_error()));
            bool used_cublas = test_gpu_counter("emulated_heuristic_calls") > cublas_before;
            bool used_mma = test_gpu_counter("emulated_mma_instructions") > mma_before;
            json_t *cuda = implementation_find(operators, id, fast ? "cuda_fast" : "cuda_exact");
            cr_expect_eq(method_is_listed(cuda, "cuBLAS"), used_cublas, "%s", kernel_cases[id].name);
            cr_expect_eq(method_is_listed(cuda, "tensor cores"), used_mma && !used_cublas, "%s", kernel_cases[id].name);
        }
    }
}

Test(manifest, every_method_names_operators_and_backends_that_exist)
{
    json_t *operators = json_at(manifest_get(), "operators");
    cr_expect_str_eq(dumped(json_at(row_find(operators, "rotary"), "implementations.cuda_fast.methods")), "[]");

    Node *tables = NULL;
    ASSERT_OK(yaml_read(test_pool(), in_tree("launch/audit/manifest/manifest.yaml"), &tables, test_error()));
    json_t *methods = json_at(json_own(test_pool(), json_from_node(tables)), "methods");
    FOR_ROWS (method, methods) {
        FOR_ROWS (name, json_at(method, "operators")) {
            json_t *row = row_find(operators, json_string_value(name));
            cr_assert_not_null(row, "%s is no operator", json_string_value(name));
            FOR_ROWS (backend, json_at(method, "back_ends")) {
                json_t *implementation = json_at(json_at(row, "implementations"), json_string_value(backend));
                cr_expect(method_is_listed(implementation, TEXT_AT(method, "how")), "%s", dumped(method));
            }
        }
    }
}

/* Returns what the CMake files under a folder look for and the manifest lacks, each followed by a space. */
static const char *dependencies_unlisted(const char *folder)
{
    json_t *dependencies = json_at(manifest_get(), "dependencies");
    const char *listed = "";
    FOR_ROWS (row, dependencies)
        if (json_object_get(row, "cmake"))
            listed = pool_format(test_pool(), "%s%s", listed, dumped(json_at(row, "cmake")));
    ShellRun found =
        shell_ok("cd '%s' && find CMakeLists.txt benchmarks core data kernels launch models optim parallel tests "
                 "'(' -name CMakeLists.txt -o -name '*.cmake' ')' -exec cat {} + | tr '\\n' ' ' | "
                 "grep -ioP '\\b(find_(package|library|path)|pkg_(check_modules|search_module)|"
                 "enable_language|FetchContent_Declare|ExternalProject_Add)\\s*\\(\\s*\\K\\w+'",
                 folder);
    const char *unlisted = "";
    for (char *rest = pool_format(test_pool(), "%s", found.out), *name; *(name = strsep(&rest, "\n"));)
        if (!strstr(listed, pool_format(test_pool(), "\"%s\"", name)))
            unlisted = pool_format(test_pool(), "%s%s ", unlisted, name);
    return unlisted;
}

Test(manifest, every_dependency_of_the_build_has_a_row)
{
    const char *unlisted = dependencies_unlisted(SOURCE_FOLDER);
    cr_expect_str_empty(unlisted, "these need a row under dependencies: %s", unlisted);
    text_put("grown/CMakeLists.txt",
             "find_package(MPI)\npkg_check_modules(\n  WEBP REQUIRED libwebp)\nFIND_PACKAGE (Z)\n");
    cr_expect_str_eq(dependencies_unlisted("grown"), "WEBP Z ");
}

static void rows_expect(json_t *manifest, const char *table, const char *const *keys)
{
    json_t *rows = json_at(manifest, table);
    cr_expect_gt(json_array_size(rows), 0);
    FOR_ROWS (row, rows) {
        for (const char *const *key = keys; *key; key++)
            cr_expect(json_string_length(json_object_get(row, *key)), "%s needs text for %s", dumped(row), *key);
        for (char *licence = pool_format(test_pool(), "%s AND ", TEXT_AT(row, "licence")), *end;
             (end = strstr(licence, " AND ")); licence = end + strlen(" AND ")) {
            *end = '\0';
            cr_expect_not_null(row_find(json_at(manifest, "licences"), licence), "%s needs a row", licence);
        }
    }
}

Test(manifest, credits_are_complete_and_their_licences_have_been_weighed)
{
    json_t *manifest = manifest_get();
    rows_expect(manifest, "dependencies", (const char *[]){"name", "use", "source", "revision", "differs", NULL});
    rows_expect(manifest, "algorithms", (const char *[]){"name", "source", "revision", "where", "differs", NULL});
    rows_expect(manifest, "bundled", (const char *[]){"name", NULL});
    FOR_ROWS (row, json_at(manifest, "algorithms"))
        cr_expect(path_exists(in_tree(TEXT_AT(row, "where"))), "%s has moved", TEXT_AT(row, "where"));
    json_t *libraries = json_at(json_parse_or_fail(shell_ok("minx-audit lock").out), "libraries");
    const char *name = NULL;
    json_t *version = NULL;
    json_object_foreach (libraries, name, version)
        cr_expect(json_equal(json_object_get(row_find(json_at(manifest, "dependencies"), name), "revision"), version),
                  "%s", name);
}

Test(manifest, the_text_says_the_same)
{
    const char *text = shell_ok("minx-audit manifest").out;
    EXPECT_CONTAINS(text, "\n  rotary, version ");
    EXPECT_CONTAINS(text, "\n    avx2, avx512, neon     kernels/cpu/");
    EXPECT_CONTAINS(text, "; cuBLAS\n");
    EXPECT_CONTAINS(text, pool_format(test_pool(), "    revision  %s\n", jansson_version_str()));
    cr_expect_null(strstr(text, "unknown\n"));
}
