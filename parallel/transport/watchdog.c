#include "parallel/transport/watchdog.h"

#include <limits.h>
#include <mpi.h>
#include <unistd.h>

#include "core/log.h"
#include "core/memory/pool.h"

/* Above the tags of the transport's channels. */
enum { TAG_CALL = 1000, TAG_ANSWER };

static void signal_send(int rank, int tag)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(NULL, 0, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
}

/* Its sender, or -1 if none has come. */
static int signal_take(int tag)
{
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &status);
    if (!found)
        return -1;
    MPI_Recv(NULL, 0, MPI_BYTE, status.MPI_SOURCE, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return status.MPI_SOURCE;
}

int watchdog_answer_pings(void)
{
    int lowest = INT_MAX;
    for (int caller; (caller = signal_take(TAG_CALL)) >= 0;) {
        signal_send(caller, TAG_ANSWER);
        lowest = caller < lowest ? caller : lowest;
    }
    return lowest;
}

WatchdogReport watchdog_ping_all(int rank, int size)
{
    enum { SECONDS = 3 };
    Pool pool = {0};
    bool *answered = POOL_NEW(&pool, bool, size);
    answered[rank] = true;
    for (int other = 0; other < size; other++)
        if (other != rank)
            signal_send(other, TAG_CALL);

    WatchdogReport call = {0};
    for (double start = clock_seconds(); clock_seconds() - start < SECONDS; usleep(1000)) {
        call.lower_rank_reports |= watchdog_answer_pings() < rank;
        for (int other; (other = signal_take(TAG_ANSWER)) >= 0;)
            answered[other] = true;
    }
    for (int other = 0; other < size; other++)
        if (!answered[other] && call.silent_count++ == 0)
            call.first_silent = other;
    pool_free(&pool);
    return call;
}
