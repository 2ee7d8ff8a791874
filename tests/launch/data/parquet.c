/* Parquet in the programs: with images, on several ranks, and without its module. */
#include "tests/launch/support/vision_models.h"

VISION_SUITE(parquet);

#define IMAGES \
    "prepare classes.yaml --json --set data.sources.tints.path='" SOURCE_FOLDER "/tests/fixtures/tables/images"

Test(parquet, an_image_column_is_the_same_data_as_the_images_files)
{
    if (!path_exists(PROGRAM_FOLDER "/../lib/minx/minx-arrow.so"))
        cr_skip_test("this build has no Apache Arrow");
    json_t *files = json_parse_or_fail(shell_ok("minx-data " IMAGES ".jsonl'").out);
    json_t *column = json_parse_or_fail(shell_ok("mpirun -n 2 minx-data " IMAGES ".parquet'").out);
    cr_expect_eq(INTEGER_AT(column, "sources.tints.records.kept"), 2);
    cr_expect_str_eq(TEXT_AT(column, "curriculum_hash"), TEXT_AT(files, "curriculum_hash"));
}

Test(parquet, an_installation_without_the_module_says_what_it_lacks)
{
    shell_ok("mkdir bin && cp '" PROGRAM_FOLDER "/minx-data' bin");
    expect_exit(shell_run("bin/minx-data " IMAGES ".parquet'"), 2,
                "lib/minx/minx-arrow.so, which this installation lacks");
}
