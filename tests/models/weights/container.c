/* Reading a container whose files change, or fail, after it was verified. */
#include <fcntl.h>
#include <unistd.h>

#include "models/weights/container/container.h"
#include "tests/support/suite.h"

SUITE(container);

#define WEIGHTS "c/weights-00001.bin"

/* Two regions. */
enum { ROWS = 4200, COLUMNS = 1024, ROW_BYTES = COLUMNS * sizeof(float) };

static bool rows_produce(void *context, int index, int64_t first_row, Tensor stored, Error *error)
{
    for (int64_t i = 0; i < tensor_numel(stored); i++)
        ((float *)stored.data)[i] = (float)(first_row * COLUMNS + i);
    return true;
}

static void container_put(void)
{
    ContainerTensor tensor = {.name = "t", .dtype = DTYPE_F32, .rows = ROWS, .columns = COLUMNS, .matrices = 1};
    ContainerContent content = {.tensors = &tensor,
                                .count = 1,
                                .produce = rows_produce,
                                .stored_types = json_own(test_pool(), json_object()),
                                .max_file_bytes = GIB};
    ASSERT_OK(container_write("c", &content, test_error()));
}

static Container *container_opened(void)
{
    Container *container = POOL_NEW(test_pool(), Container, 1);
    ASSERT_OK(container_open(test_pool(), "c", container, test_error()));
    return container;
}

static bool verifies(Container *container)
{
    return container_verify(&(Log){0}, container, VERIFY_UNLESS_RECORDED, test_error());
}

/* Whatever it gives must be right. */
static bool rows_fetch(const Container *container, Range rows)
{
    Pool pool = {0};
    ContainerRead fetch = {container->tensors, rows, {0, COLUMNS}};
    fetch.buffer = container_buffer_alloc(&pool, container_buffer_bytes(rows.count * ROW_BYTES));
    bool ok = container_read_rows(container, &fetch, test_error());
    for (int64_t i = 0; ok && i < rows.count * COLUMNS; i++)
        if (((float *)fetch.view.data)[i] != (float)(rows.first * COLUMNS + i))
            cr_assert_fail("row %lld", (long long)(rows.first + i / COLUMNS));
    pool_free(&pool);
    return ok;
}

Test(container, a_change_of_metadata_alone_is_verified_again_and_one_of_bytes_is_refused)
{
    static const Range across = {4064, 100};
    container_put();
    Container *container = container_opened();
    ASSERT_OK(verifies(container) && container->tensors->region_digests->count == 2);
    int descriptor = open(WEIGHTS, O_WRONLY | O_CLOEXEC);
    ASSERT_OK(chmod(WEIGHTS, 0400) == 0 && rows_fetch(container, across));
    ASSERT_OK(futimens(descriptor, NULL) == 0 && rows_fetch(container, across));
    ASSERT_OK(rename(WEIGHTS, "moved") == 0 && rows_fetch(container, across));
    /* By now the file counts as settled, and its regions are checked once. */
    usleep(2100000);
    ASSERT_OK(rows_fetch(container, across) && rows_fetch(container, (Range){0, ROWS}));
    cr_assert(pwrite(descriptor, "x", 1, (off_t)4100 * ROW_BYTES + 1) == 1 && close(descriptor) == 0);
    expect_refused(rows_fetch(container, across),
                   "weights-00001.bin was changed while it was in use: bytes 16777216 to");
}

/* A disk that fails changes bytes and no time. A digest that changes after the index was checked does the same here. */
static Container *container_rotten(void)
{
    Container *container = container_opened();
    container->tensors->region_digests->children[1]->text = container->tensors->region_digests->children[0]->text;
    return container;
}

Test(container, a_record_spares_the_wait_but_vouches_for_no_byte)
{
    container_put();
    ASSERT_OK(verifies(container_opened()));
    Container *container = container_rotten();
    ASSERT_OK(verifies(container) && rows_fetch(container, (Range){0, 32}));
    expect_refused(rows_fetch(container, (Range){4096, 32}), "weights-00001.bin is damaged");
    expect_refused(verifies(container_rotten()), "weights-00001.bin is damaged");
}
