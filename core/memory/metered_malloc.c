/* Wraps malloc and free, through the linker's --wrap, so that they charge the thread's meter. That reaches MINX's own
 * code, and the libraries that are handed our malloc. Blocks get no header, so any code may free them. */
#include <jansson.h>
#include <malloc.h>
#include <stdlib.h>

#include "core/memory/meter.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void __real_free(void *block);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *block, size_t size);
void __wrap_free(void *block);

enum { HEADER_BYTES = 8, MIN_SLOTS = 64 };

/* A meter, and the set of the blocks that its work has allocated: a hash table with linear probing. */
typedef struct {
    MemoryMeter meter;
    void **slots;
    int64_t size, count; /* the size is a power of two, or 0 */
} AllocationTracker;

static AllocationTracker *tracker_current(void)
{
    return (AllocationTracker *)meter_current();
}

static int64_t slot_home(const AllocationTracker *tracker, const void *block)
{
    return (int64_t)((uintptr_t)block * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (tracker->size - 1);
}

/* Returns the block's slot, or the empty one where it would go. */
static int64_t slot_find(const AllocationTracker *tracker, const void *block)
{
    int64_t at = slot_home(tracker, block);
    while (tracker->slots[at] && tracker->slots[at] != block)
        at = (at + 1) & (tracker->size - 1);
    return at;
}

static int64_t slots_bytes(int64_t size)
{
    return size * (int64_t)sizeof(void *);
}

static void tracker_grow(AllocationTracker *tracker)
{
    if (4 * tracker->count < 3 * tracker->size)
        return;
    void **old = tracker->slots;
    int64_t old_size = tracker->size;
    int64_t size = max_i64(MIN_SLOTS, 2 * old_size);
    meter_charge(slots_bytes(size));
    tracker->slots = __real_calloc((size_t)size, sizeof(void *));
    tracker->size = size;
    ASSERT(tracker->slots);
    for (int64_t i = 0; i < old_size; i++)
        if (old[i])
            tracker->slots[slot_find(tracker, old[i])] = old[i];
    __real_free(old);
    meter_refund(slots_bytes(old_size));
}

/* Removes a block from the set, and returns whether it was there. Later blocks shift back into the gap if it lies
 * between their home slot and where they are. */
static bool tracker_remove(AllocationTracker *tracker, const void *block)
{
    int64_t mask = tracker->size - 1;
    int64_t gap = tracker->size ? slot_find(tracker, block) : 0;
    if (!tracker->size || !tracker->slots[gap])
        return false;
    for (int64_t at = (gap + 1) & mask; tracker->slots[at]; at = (at + 1) & mask) {
        int64_t distance_from_home = (at - slot_home(tracker, tracker->slots[at])) & mask;
        int64_t distance_from_gap = (at - gap) & mask;
        if (distance_from_home >= distance_from_gap) {
            tracker->slots[gap] = tracker->slots[at];
            gap = at;
        }
    }
    tracker->slots[gap] = NULL;
    tracker->count--;
    return true;
}

int64_t meter_block_cost(void *block)
{
    return block ? (int64_t)malloc_usable_size(block) + HEADER_BYTES : 0;
}

/* Charges for an allocation before it is made, and returns the amount. */
static int64_t tracker_prepare(AllocationTracker *tracker, size_t count, size_t size)
{
    size_t bytes = 0;
    bool is_too_large = __builtin_mul_overflow(count, size, &bytes) || bytes > INT64_MAX / 8;
    int64_t charged = is_too_large ? INT64_MAX / 8 : (int64_t)bytes;
    tracker_grow(tracker);
    meter_charge(charged);
    return charged;
}

/* Adds a new block to the set, and charges malloc's overhead, which is known only now. The block is added first, so
 * that it is freed if the charge is refused. */
static void *tracker_add(AllocationTracker *tracker, void *block, int64_t charged)
{
    ASSERT(block);
    tracker->slots[slot_find(tracker, block)] = block;
    tracker->count++;
    meter_charge(meter_block_cost(block) - charged);
    return block;
}

void *__wrap_malloc(size_t size)
{
    AllocationTracker *tracker = tracker_current();
    if (!tracker)
        return __real_malloc(size);
    int64_t charged = tracker_prepare(tracker, 1, size);
    return tracker_add(tracker, __real_malloc(size), charged);
}

void *__wrap_calloc(size_t count, size_t size)
{
    AllocationTracker *tracker = tracker_current();
    if (!tracker)
        return __real_calloc(count, size);
    int64_t charged = tracker_prepare(tracker, count, size);
    return tracker_add(tracker, __real_calloc(count, size), charged);
}

/* The old block and the new one may both be resident for a moment. */
void *__wrap_realloc(void *block, size_t size)
{
    AllocationTracker *tracker = tracker_current();
    if (!tracker)
        return __real_realloc(block, size);
    int64_t old_cost = meter_block_cost(block);
    int64_t charged = tracker_prepare(tracker, 1, size);
    ASSERT(!block || tracker_remove(tracker, block));
    void *resized = tracker_add(tracker, __real_realloc(block, size), charged);
    meter_refund(old_cost);
    return resized;
}

void __wrap_free(void *block)
{
    AllocationTracker *tracker = block ? tracker_current() : NULL;
    int64_t cost = tracker && tracker_remove(tracker, block) ? meter_block_cost(block) : 0;
    __real_free(block);
    if (cost)
        meter_refund(cost);
}

/* All that changes between setjmp and longjmp lies in the caller's frame, and so keeps its value. */
static bool tracker_try(AllocationTracker *tracker, void (*work)(void *context), void *context)
{
    if (setjmp(tracker->meter.abort_jump))
        return false;
    work(context);
    return true;
}

ReserveStatus meter_run(Reservation *reservation, void (*work)(void *context), void *context)
{
    AllocationTracker tracker = {{reservation}};
    meter_enter(&tracker.meter);
    bool finished = tracker_try(&tracker, work, context);
    for (int64_t i = 0; !finished && i < tracker.size; i++)
        __real_free(tracker.slots[i]);
    __real_free(tracker.slots);
    meter_refund(finished ? slots_bytes(tracker.size) : tracker.meter.live_bytes);
    meter_leave();
    return tracker.meter.status;
}

/* One malloc arena serves all threads. malloc_trim fully trims only the main arena, and no arena can use what is free
 * in another. */
void meter_install(void)
{
    mallopt(M_ARENA_MAX, 1);
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
}
/* NOLINTEND(bugprone-reserved-identifier) */
