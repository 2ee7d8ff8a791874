/* Reading a container whose files change, or fail, after it was verified. */
#include <fcntl.h>
#include <unistd.h>

#include "models/weights/container/container.h"
#include "tests/support/suite.h"

SUITE(container);

#define WEIGHTS "c/weights-00001.bin"

/* The tensor has two regions, the first of 16 MiB. */
enum { ROWS = 4200, REGION_ROWS = 4096, COLUMNS = 1024, ROW_BYTES = COLUMNS * sizeof(float) };

static bool rows_produce(void *context, int index, int64_t first_row, Tensor stored, Error *error)
{
    for (int64_t i = 0; i < tensor_numel(stored); i++)
        ((float *)stored.data)[i] = (float)(first_row * COLUMNS + i);
    return true;
}

static void test_container_write(void)
{
    ContainerTensor tensor = {.name = "t", .dtype = DTYPE_F32, .rows = ROWS, .columns = COLUMNS, .matrices = 1};
    ContainerContent content = {.tensors = &tensor,
                                .count = 1,
                                .produce = rows_produce,
                                .stored_types = json_own(test_pool(), json_object()),
                                .max_file_bytes = GIB};
    ASSERT_OK(container_write("c", &content, test_error()));
}

static Container *test_container_open(void)
{
    Container *container = POOL_NEW(test_pool(), Container, 1);
    ASSERT_OK(container_open(test_pool(), "c", container, test_error()));
    return container;
}

static bool verifies(Container *container)
{
    return container_verify(&(Log){0}, container, VERIFY_UNLESS_RECORDED, test_error());
}

/* Returns whether the read succeeds. If it does, its values must be right. */
static bool rows_read(const Container *container, Range rows)
{
    Pool pool = {0};
    ContainerRead read = {container->tensors, rows, {0, COLUMNS}};
    read.buffer = container_buffer_alloc(&pool, container_buffer_bytes(rows.count * ROW_BYTES));
    bool ok = container_read_rows(container, &read, test_error());
    for (int64_t i = 0; ok && i < rows.count * COLUMNS; i++)
        if (((float *)read.view.data)[i] != (float)(rows.first * COLUMNS + i))
            cr_assert_fail("row %lld", (long long)(rows.first + i / COLUMNS));
    pool_free(&pool);
    return ok;
}

Test(container, a_change_of_metadata_alone_is_verified_again_and_one_of_bytes_is_refused)
{
    static const Range both_regions = {REGION_ROWS - PANEL_ROWS, 100};
    test_container_write();
    Container *container = test_container_open();
    ASSERT_OK(verifies(container) && container->tensors->region_digests->count == 2);
    int descriptor = open(WEIGHTS, O_WRONLY | O_CLOEXEC);
    ASSERT_OK(chmod(WEIGHTS, 0400) == 0 && rows_read(container, both_regions));
    ASSERT_OK(futimens(descriptor, NULL) == 0 && rows_read(container, both_regions));
    ASSERT_OK(rename(WEIGHTS, "moved") == 0 && rows_read(container, both_regions));
    /* By now the file counts as settled, and its regions are checked once. */
    usleep(2100000);
    ASSERT_OK(rows_read(container, both_regions) && rows_read(container, (Range){0, ROWS}));
    cr_assert(pwrite(descriptor, "x", 1, (off_t)(REGION_ROWS + 4) * ROW_BYTES + 1) == 1 && close(descriptor) == 0);
    expect_refused(rows_read(container, both_regions),
                   "weights-00001.bin was changed while it was in use: bytes 16777216 to");
}

/* A failing disk changes bytes and no file times. Changing a digest after the index was checked has the same effect. */
static Container *corrupt_container_open(void)
{
    Container *container = test_container_open();
    container->tensors->region_digests->children[1]->text = container->tensors->region_digests->children[0]->text;
    return container;
}

Test(container, a_cached_verification_skips_the_wait_but_regions_are_checked_when_read)
{
    test_container_write();
    ASSERT_OK(verifies(test_container_open()));
    Container *container = corrupt_container_open();
    ASSERT_OK(verifies(container) && rows_read(container, (Range){0, PANEL_ROWS}));
    expect_refused(rows_read(container, (Range){REGION_ROWS, PANEL_ROWS}), "weights-00001.bin is damaged");
    expect_refused(verifies(corrupt_container_open()), "weights-00001.bin is damaged");
}
