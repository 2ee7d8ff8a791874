#include "models/inference/engine/priority.h"

#include <math.h>

#define LONGEST_PAUSE_SECONDS 0.02

void priority_charge_step(PriorityPolicy *turns, bool had_steered, double seconds)
{
    double earlier = turns->load[PRIORITY_INTERACTIVE].present ? turns->seconds_owed : 0.0;
    turns->seconds_owed = had_steered ? earlier + seconds * turns->interactive_share / (1.0 - turns->interactive_share)
                                      : fmax(0.0, earlier - seconds);
    turns->had_interactive = turns->load[PRIORITY_INTERACTIVE].present > 0;
}

double priority_pause_seconds(const PriorityPolicy *turns)
{
    return turns->had_interactive && !turns->load[PRIORITY_INTERACTIVE].present
               ? fmin(turns->seconds_owed, LONGEST_PAUSE_SECONDS)
               : 0.0;
}

bool priority_background_over_quota(const PriorityPolicy *turns, const Sequence *added, int64_t places, int64_t pages)
{
    int64_t running = turns->load[PRIORITY_BACKGROUND].running + (added != NULL);
    int64_t held = turns->background_blocks + (added ? sequence_blocks_to_start(added) : 0);
    double rest = 1.0 - turns->interactive_share;
    return turns->load[PRIORITY_INTERACTIVE].present && running > 1 &&
           ((double)running > rest * (double)places || (double)held > rest * (double)pages);
}
