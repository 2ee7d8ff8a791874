/* The accounts of time, sequences and KV blocks between interactive and background requests. */
#include "models/inference/engine/priority.h"

#include <math.h>

#define MAX_PAUSE_SECONDS 0.02

static bool has_interactive(const PriorityPolicy *policy)
{
    return policy->load[PRIORITY_INTERACTIVE].present > 0;
}

bool priority_allows_background(const PriorityPolicy *policy)
{
    return policy->seconds_owed <= 0.0 || !has_interactive(policy);
}

void priority_charge_step(PriorityPolicy *policy, bool had_background, double seconds)
{
    double share = policy->interactive_share;
    double owed = has_interactive(policy) ? policy->seconds_owed : 0.0;
    if (had_background)
        policy->seconds_owed = owed + seconds * share / (1.0 - share);
    else
        policy->seconds_owed = fmax(0.0, owed - seconds);
    policy->had_interactive = has_interactive(policy);
}

double priority_pause_seconds(const PriorityPolicy *policy)
{
    if (!policy->had_interactive || has_interactive(policy))
        return 0.0;
    return fmin(policy->seconds_owed, MAX_PAUSE_SECONDS);
}

bool priority_background_over_quota(const PriorityPolicy *policy, const Sequence *candidate, int64_t max_seqs,
                                    int64_t kv_blocks)
{
    int64_t running = policy->load[PRIORITY_BACKGROUND].running;
    int64_t blocks = policy->background_blocks;
    if (candidate) {
        running++;
        blocks += sequence_blocks_to_start(candidate);
    }
    if (!has_interactive(policy) || running <= 1)
        return false;
    double share = 1.0 - policy->interactive_share;
    return (double)running > share * (double)max_seqs || (double)blocks > share * (double)kv_blocks;
}
