/* How plain and steered sequences share an engine. While there are plain ones, `share` of the time goes to passes that
 * hold nothing else, and they take part in the other passes too. Steered ones then keep no more than the remainder of
 * the places and of the cache, and one of them can always run. With no plain ones, they have all. */
#pragma once

#include "models/inference/sequence.h"

/* Of one kind of sequence. */
typedef struct {
    int64_t present, running;
    int64_t flights; /* their parts in orders under way */
} Crowd;

typedef struct {
    double share; /* below 1 */
    Crowd crowds[KIND_COUNT];
    int64_t steered_pages;
    double owed;      /* seconds, to the plain ones */
    bool after_plain; /* there were plain sequences as the last pass ended */
} Turns;

/* Whether steered sequences may join the next pass. */
static inline bool turns_favour_steered(const Turns *turns)
{
    return turns->owed <= 0.0 || !turns->crowds[KIND_PLAIN].present;
}

/* For each pass. One that a plain sequence came during is charged too, since that had to wait for it. */
void turns_charge(Turns *turns, bool had_steered, double seconds);

/* How long the engine should stand still for a further plain request, once the last has ended with time still owed. A
 * client that asks again at once would otherwise wait for a whole pass each time, however short its requests. */
double turns_pause(const Turns *turns);

/* Whether the steered sequences, with `added` unless it is NULL, have more than is theirs of so many places and pages.
 */
bool turns_exceeded(const Turns *turns, const Sequence *added, int64_t places, int64_t pages);
