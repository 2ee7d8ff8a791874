/* Runs a kernel's blocks one at a time, with a coroutine for each thread. A warp runs alone for as long as it can,
 * shared memory starts as NaN, and the order of blocks, warps and lanes keeps turning round, so that a missing barrier
 * shows. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "core/base.h"
#include "tests/emulator/emulator.h"

/* The limits are those of the smallest GPUs that run code for sm_80. */
enum {
    WARP = 32,
    MAX_THREADS = 1024,
    DEFAULT_SHARED_BYTES = 48 * KIB,
    MAX_SHARED_BYTES = 99 * KIB,
    MAX_ARGUMENT_BYTES = 4 * KIB,
    STACK_BYTES = 256 * KIB,
    MAX_COPIES = 64,
    MAX_KERNELS = 64,
};

typedef enum { THREAD_DONE, THREAD_AT_WARP, THREAD_AT_BLOCK } ThreadState;

typedef struct {
    void *resume[5];
    bool started;
    ThreadState state;
    void (*combine)(void *const *lanes);
    struct {
        void *to;
        const void *from;
    } copies[MAX_COPIES];
    int copy_count;
} Thread;

EmulatedIndex threadIdx, blockIdx, gridDim;
static Thread threads[MAX_THREADS];
static void *lane_arguments[MAX_THREADS];
static void *scheduler[5];
static const EmulatedLaunch *running;
static _Alignas(128) char shared[MAX_SHARED_BYTES];
static bool backwards;
static unsigned last_lane;

static struct {
    const void *kernel;
    size_t bytes;
} shared_limits[MAX_KERNELS];

/* Unlike swapcontext, these make no system call. */
#define UNINSTRUMENTED __attribute__((noinline, no_sanitize("address")))

UNINSTRUMENTED static void context_enter(void **context)
{
    __builtin_longjmp(context, 1);
}

UNINSTRUMENTED static void context_switch(void **from, void **to, const ucontext_t *fresh)
{
    if (__builtin_setjmp(from))
        return;
    if (fresh)
        setcontext(fresh);
    context_enter(to);
}

static void thread_main(void);

static const ucontext_t *thread_create(void)
{
    static ucontext_t fresh;
    getcontext(&fresh);
    void *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(stack != MAP_FAILED && mprotect(stack, 4 * KIB, PROT_NONE) == 0, "the emulator is out of memory");
    fresh.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&fresh, thread_main, 0);
    return &fresh;
}

static void thread_resume(void **from, unsigned index)
{
    bool started = threads[index].started;
    threads[index].started = true;
    threadIdx.x = index;
    context_switch(from, threads[index].resume, started ? NULL : thread_create());
}

/* A lane hands over to the next one itself, which halves the switches. */
static void thread_pause(ThreadState state)
{
    Thread *thread = &threads[threadIdx.x];
    thread->state = state;
    if (threadIdx.x == last_lane)
        context_switch(thread->resume, scheduler, NULL);
    else
        thread_resume(thread->resume, backwards ? threadIdx.x - 1 : threadIdx.x + 1);
}

static void thread_main(void)
{
    for (;;) {
        running->body(running->closure);
        REQUIRE(!threads[threadIdx.x].copy_count, "a thread ends with copies under way");
        thread_pause(THREAD_DONE);
    }
}

static int64_t in_launch_order(int64_t index, int64_t count)
{
    return backwards ? count - 1 - index : index;
}

/* Runs a warp until its lanes are done or at the block's barrier. */
static ThreadState warp_run(int first, int lanes)
{
    const Thread *leader = &threads[first];
    for (;;) {
        last_lane = (unsigned)(first + in_launch_order(lanes - 1, lanes));
        thread_resume(scheduler, (unsigned)(first + in_launch_order(0, lanes)));
        for (const Thread *thread = leader; thread < leader + lanes; thread++)
            REQUIRE(thread->state == leader->state &&
                        (leader->state != THREAD_AT_WARP || thread->combine == leader->combine),
                    "a warp's lanes wait at different instructions");
        if (leader->state != THREAD_AT_WARP)
            return leader->state;
        REQUIRE(lanes == WARP, "an instruction for a whole warp has fewer lanes");
        leader->combine(&lane_arguments[first]);
    }
}

static void block_run(void)
{
    int warps = (int)ceil_div(running->threads, WARP);
    memset(shared, 0xff, running->shared_bytes);
    for (int waiting = warps; waiting;) {
        waiting = 0;
        for (int i = 0; i < warps; i++) {
            int first = (int)in_launch_order(i, warps) * WARP;
            if (warp_run(first, (int)min_i64(WARP, running->threads - first)) == THREAD_AT_BLOCK)
                waiting++;
        }
        REQUIRE(waiting == 0 || waiting == warps, "some of a block's threads never come to its barrier");
    }
}

static bool launch_run(void *data)
{
    running = data;
    gridDim = running->grid;
    backwards = !backwards;
    int64_t blocks = (int64_t)gridDim.x * gridDim.y;
    int64_t skipped = blocks > 1 && emulator_has_fault("kernel") ? 1 : 0;
    for (int64_t i = 0; i < blocks - skipped; i++) {
        blockIdx = (EmulatedIndex){(unsigned)(in_launch_order(i, blocks) % gridDim.x),
                                   (unsigned)(in_launch_order(i, blocks) / gridDim.x)};
        block_run();
    }
    return true;
}

static size_t *shared_limit(const void *kernel)
{
    int slot = 0;
    while (shared_limits[slot].kernel && shared_limits[slot].kernel != kernel)
        REQUIRE(++slot < MAX_KERNELS, "the emulator is out of memory");
    shared_limits[slot].kernel = kernel;
    return &shared_limits[slot].bytes;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute attribute, int value)
{
    REQUIRE(value <= MAX_SHARED_BYTES, "a kernel asks for more shared memory than some GPUs have");
    *shared_limit(kernel) = (size_t)value;
    return cudaSuccess;
}

void emulator_launch(const EmulatedLaunch *launch, cudaStream_t stream)
{
    REQUIRE(launch->grid.x >= 1 && launch->grid.x <= INT32_MAX && launch->grid.y >= 1 && launch->grid.y <= UINT16_MAX,
            "a grid is empty or too large");
    REQUIRE(launch->threads >= 1 && launch->threads <= MAX_THREADS, "a block is empty or too large");
    REQUIRE(launch->argument_bytes <= MAX_ARGUMENT_BYTES, "a kernel's arguments exceed 4 KiB");
    REQUIRE(launch->shared_bytes <= DEFAULT_SHARED_BYTES || launch->shared_bytes <= *shared_limit(launch->kernel),
            "more than 48 KiB of shared memory needs cudaFuncSetAttribute");
    EmulatedLaunch *kept = malloc(sizeof *kept + launch->closure_bytes);
    *kept = *launch;
    kept->closure = memcpy(kept + 1, launch->closure, launch->closure_bytes);
    emulator_note_launch();
    emulator_enqueue(stream, launch_run, kept);
}

void emulator_require_shared(const void *memory, size_t bytes)
{
    REQUIRE((uintptr_t)memory >= (uintptr_t)shared &&
                (uintptr_t)memory + bytes <= (uintptr_t)shared + running->shared_bytes,
            "an access lies outside the shared memory that the launch asked for");
}

void *emulator_shared_memory(size_t bytes)
{
    emulator_require_shared(shared, bytes);
    return shared;
}

void emulator_block_sync(void)
{
    thread_pause(THREAD_AT_BLOCK);
}

void emulator_warp_collective(void (*combine)(void *const *lanes), void *own)
{
    threads[threadIdx.x].combine = combine;
    lane_arguments[threadIdx.x] = own;
    thread_pause(THREAD_AT_WARP);
}

/* Until it is waited for, the destination holds neither the old bytes nor the new. */
void emulator_cp_async(void *to, const void *global)
{
    Thread *thread = &threads[threadIdx.x];
    emulator_require_shared(to, 16);
    REQUIRE(thread->copy_count < MAX_COPIES, "the emulator is out of memory");
    thread->copies[thread->copy_count].to = memset(to, 0xff, 16);
    thread->copies[thread->copy_count++].from = global;
}

void emulator_cp_async_wait_all(void)
{
    static const char zeros[16];
    Thread *thread = &threads[threadIdx.x];
    for (int i = 0; i < thread->copy_count; i++)
        memcpy(thread->copies[i].to, thread->copies[i].from ? thread->copies[i].from : zeros, sizeof zeros);
    thread->copy_count = 0;
}
