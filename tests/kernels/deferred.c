/* The test backends are only worth having if they catch what they should. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/backends.h"
#include "tests/support/suite.h"

SUITE(deferred);

static Tensor float_reserve(Backend *backend)
{
    Arena arena;
    ASSERT_OK(backend_reserve(test_pool(), backend, KIB, &arena, test_error()));
    return arena_alloc_tensor(&arena, tensor_shape(DTYPE_F32, 1, 1));
}

Test(deferred, work_happens_only_when_waited_for)
{
    Backend *backend = test_backend_open(test_pool(), TEST_DEFERRED, 1);
    Tensor x = float_reserve(backend);
    float source = 1.0f;
    float result = 0.0f;
    backend_upload(backend, x, &source);
    kernel_add(backend, &(AddArgs){x, x, x});
    source = 3.0f;
    backend_download(backend, &result, x);
    cr_expect_eq(result, 0.0f);
    backend_synchronize(backend, STREAM_COMPUTE);
    cr_expect_eq(result, 6.0f);
}

static void expect_unreadable(TestBackend which)
{
    Tensor x = float_reserve(test_backend_open(test_pool(), which, 1));
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        _exit((int)*(volatile float *)x.data);
    }
    int status = 0;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_expect(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

Test(deferred, host_code_cannot_read_device_memory)
{
    expect_unreadable(TEST_DEFERRED);
    expect_unreadable(TEST_CUDA_MPI);
}
