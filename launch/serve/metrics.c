#include "launch/serve/metrics.h"

#include <math.h>

#include "core/number.h"
#include "launch/serve/server.h"

/* The buckets' upper bounds, in seconds. */
static const double bucket_bounds[HISTOGRAM_BUCKETS] = {
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, INFINITY,
};

void histogram_observe(Histogram *histogram, double seconds)
{
    int bucket = 0;
    while (seconds > bucket_bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_microseconds += llround(seconds * 1e6);
}

void metrics_count_request(ServerMetrics *metrics, const char *route, int status)
{
    for (int64_t i = 0; i < metrics->counter_count; i++) {
        RequestCounter *counter = &metrics->counters[i];
        if (counter->route == route && counter->status == status) {
            counter->count++;
            return;
        }
    }
    RequestCounter counter = {.route = route, .status = status, .count = 1};
    POOL_APPEND(&metrics->pool, metrics->counters, metrics->counter_count, counter);
}

static void header_print(FILE *page, const char *name, const char *type, const char *help)
{
    fprintf(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void histogram_print(FILE *page, const char *name, const char *help, const Histogram *histogram)
{
    long long total = 0;
    header_print(page, name, "histogram", help);
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        double bound = bucket_bounds[i];
        total += histogram->counts[i];
        fprintf(page, "%s_bucket{le=\"%s\"} %lld\n", name, isinf(bound) ? "+Inf" : number_format_real(bound).text,
                total);
    }
    fprintf(page, "%s_sum %.6f\n%s_count %lld\n", name, (double)histogram->sum_microseconds * 1e-6, name, total);
}

/* By Prometheus's convention, a counter's name ends in _total. The others are gauges. */
static void scalars_print(FILE *page, Server *server)
{
    EngineStats engine = engine_stats(server->engine);
    const struct {
        const char *name;
        long long value;
        const char *help;
    } scalars[] = {
        {"minx_requests_open", server->open_requests - 1, "Requests in progress, besides this one."},
        {"minx_request_memory_bytes", server->quota.limit, "Memory that requests may reserve."},
        {"minx_request_memory_reserved_bytes", quota_reserved(&server->quota), "Memory that requests have reserved."},
        {"minx_sequences_running", engine.running, "Sequences that hold blocks of the KV cache."},
        {"minx_sequences_waiting", engine.waiting, "Sequences that wait to be scheduled."},
        {"minx_cache_pages", engine.kv_blocks, "Blocks in the KV cache."},
        {"minx_cache_pages_in_use", engine.kv_blocks_in_use, "KV blocks that sequences hold."},
        {"minx_prompt_tokens_total", engine.prompt_tokens, "Prompt tokens."},
        {"minx_cached_tokens_total", engine.cached_tokens, "Prompt tokens that were found in the prefix cache."},
        {"minx_generated_tokens_total", engine.generated_tokens, "Generated tokens."},
        {"minx_preemptions_total", engine.preemptions, "Times that a sequence was preempted for its KV blocks."},
        {"minx_passes_total", engine.steps, "Engine steps, each a forward pass of the model."},
    };
    for (int i = 0; i < COUNT_OF(scalars); i++) {
        const char *type = strstr(scalars[i].name, "_total") ? "counter" : "gauge";
        header_print(page, scalars[i].name, type, scalars[i].help);
        fprintf(page, "%s %lld\n", scalars[i].name, scalars[i].value);
    }
}

static void request_counters_print(FILE *page, const ServerMetrics *metrics)
{
    header_print(page, "minx_requests_total", "counter", "Requests that have ended; 499 means that the client left.");
    for (int64_t i = 0; i < metrics->counter_count; i++) {
        RequestCounter counter = metrics->counters[i];
        fprintf(page, "minx_requests_total{route=\"%s\",status=\"%d\"} %lld\n", counter.route, counter.status,
                (long long)counter.count);
    }
}

bool metrics_handle(HttpRequest *request, Error *error)
{
    const ServerMetrics *metrics = &request->server->metrics;
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    ASSERT(page);
    scalars_print(page, request->server);
    request_counters_print(page, metrics);
    histogram_print(page, "minx_time_to_first_token_seconds",
                    "Time to first token (TTFT), from a request's arrival, for each choice.",
                    &metrics->time_to_first_token);
    histogram_print(page, "minx_time_between_tokens_seconds", "Inter-token latency (ITL).",
                    &metrics->inter_token_latency);
    ASSERT(fclose(page) == 0);
    output_append(&request->response_body, (Text){text, (int64_t)size});
    free(text);
    return request_finish(request, "text/plain; version=0.0.4; charset=utf-8");
}
