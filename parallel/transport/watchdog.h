/* Finds the rank that has stalled. A rank that times out may be waiting for one that is itself only waiting, so it
 * calls on all ranks. Those that are waiting answer, and the silent ones are the cause. Only the MPI thread may call
 * these. */
#pragma once

#include "core/base.h"

typedef struct {
    bool lower_rank_reports; /* a lower rank is holding a roll call too, and will report */
    int silent_count;
    int first_silent;
} WatchdogReport;

/* For a waiting rank. Answers any calls, and gives the lowest rank that made one, or INT_MAX. */
int watchdog_answer_pings(void);

/* Takes a few seconds. */
WatchdogReport watchdog_ping_all(int rank, int size);
