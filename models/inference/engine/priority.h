/* How plain and steered sequences share an engine. While there are plain ones, `share` of the time goes to passes that
 * hold nothing else, and they take part in the other passes too. Steered ones then keep no more than the remainder of
 * the places and of the cache, and one of them can always run. With no plain ones, they have all. */
#pragma once

#include "models/inference/engine/sequence.h"

/* Of one kind of sequence. */
typedef struct {
    int64_t present, running;
    int64_t chunks_in_flight; /* their parts in orders under way */
} PriorityClassLoad;

typedef struct {
    double interactive_share; /* below 1 */
    PriorityClassLoad load[PRIORITY_CLASS_COUNT];
    int64_t background_blocks;
    double seconds_owed;  /* seconds, to the plain ones */
    bool had_interactive; /* there were plain sequences as the last pass ended */
} PriorityPolicy;

/* Whether steered sequences may join the next pass. */
static inline bool priority_allows_background(const PriorityPolicy *turns)
{
    return turns->seconds_owed <= 0.0 || !turns->load[PRIORITY_INTERACTIVE].present;
}

/* For each pass. One that a plain sequence came during is charged too, since that had to wait for it. */
void priority_charge_step(PriorityPolicy *turns, bool had_steered, double seconds);

/* How long the engine should stand still for a further plain request, once the last has ended with time still owed. A
 * client that asks again at once would otherwise wait for a whole pass each time, however short its requests. */
double priority_pause_seconds(const PriorityPolicy *turns);

/* Whether the steered sequences, with `added` unless it is NULL, have more than is theirs of so many places and pages.
 */
bool priority_background_over_quota(const PriorityPolicy *turns, const Sequence *added, int64_t places, int64_t pages);
