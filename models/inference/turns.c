#include "models/inference/turns.h"

#include <math.h>

#define LONGEST_PAUSE_SECONDS 0.02

void turns_charge(Turns *turns, bool had_steered, double seconds)
{
    double earlier = turns->crowds[KIND_PLAIN].present ? turns->owed : 0.0;
    turns->owed = had_steered ? earlier + seconds * turns->share / (1.0 - turns->share) : fmax(0.0, earlier - seconds);
    turns->after_plain = turns->crowds[KIND_PLAIN].present > 0;
}

double turns_pause(const Turns *turns)
{
    return turns->after_plain && !turns->crowds[KIND_PLAIN].present ? fmin(turns->owed, LONGEST_PAUSE_SECONDS) : 0.0;
}

bool turns_exceeded(const Turns *turns, const Sequence *added, int64_t places, int64_t pages)
{
    int64_t running = turns->crowds[KIND_STEERED].running + (added != NULL);
    int64_t held = turns->steered_pages + (added ? sequence_pages_wanted(added) : 0);
    double rest = 1.0 - turns->share;
    return turns->crowds[KIND_PLAIN].present && running > 1 &&
           ((double)running > rest * (double)places || (double)held > rest * (double)pages);
}
