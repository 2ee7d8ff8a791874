/* The server's metrics, which GET /metrics shows in Prometheus's text format. */
#pragma once

#include "launch/serve/http/request.h"

enum { HISTOGRAM_BUCKETS = 17 };

/* A histogram of latencies. */
typedef struct {
    _Atomic int64_t counts[HISTOGRAM_BUCKETS];
    _Atomic int64_t sum_microseconds;
} Histogram;

typedef struct {
    const char *route;
    int status;
    int64_t count;
} RequestCounter;

typedef struct {
    Histogram time_to_first_token; /* TTFT, from the arrival of the request's headers */
    Histogram inter_token_latency; /* ITL */
    RequestCounter *counters;
    int64_t counter_count;
    Pool pool;
} ServerMetrics;

/* Any thread may call this. */
void histogram_observe(Histogram *histogram, double seconds);

/* Counts a request that has ended, on the event loop. `route` must be static, since it is compared by address. */
void metrics_count_request(ServerMetrics *metrics, const char *route, int status);

/* GET /metrics */
bool metrics_handle(HttpRequest *request, Error *error);
