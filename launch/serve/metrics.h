/* What /metrics shows, in Prometheus's text format. */
#pragma once

#include "launch/serve/call.h"

enum { HISTOGRAM_BUCKETS = 17 };

typedef struct {
    _Atomic int64_t counts[HISTOGRAM_BUCKETS];
    _Atomic int64_t microseconds;
} Histogram;

typedef struct {
    const char *route;
    int status;
    int64_t count;
} Tally;

typedef struct {
    Histogram first_token, between_tokens;
    Tally *tallies;
    int64_t tally_count;
    Pool pool;
} Metrics;

/* From any thread. */
void histogram_add(Histogram *histogram, double seconds);

/* On the loop. The route's text must last. */
void metrics_count(Metrics *metrics, const char *route, int status);

bool metrics_answer(Call *call, Error *error);
