/* What /metrics shows, in Prometheus's text format. */
#pragma once

#include "launch/serve/http/request.h"

enum { HISTOGRAM_BUCKETS = 17 };

typedef struct {
    _Atomic int64_t counts[HISTOGRAM_BUCKETS];
    _Atomic int64_t microseconds;
} Histogram;

typedef struct {
    const char *route;
    int status;
    int64_t count;
} RequestCounter;

typedef struct {
    Histogram time_to_first_token, inter_token_latency;
    RequestCounter *counters;
    int64_t counter_count;
    Pool pool;
} ServerMetrics;

/* From any thread. */
void histogram_observe(Histogram *histogram, double seconds);

/* On the loop. The route's text must last. */
void metrics_count_request(ServerMetrics *metrics, const char *route, int status);

bool metrics_handle(HttpRequest *request, Error *error);
