#include "launch/serve/metrics.h"

#include <math.h>

#include "core/number.h"
#include "launch/serve/server.h"

static const double bounds[HISTOGRAM_BUCKETS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,    0.5,
                                                 1,     2.5,    5,     10,   25,    50,   100, INFINITY};

void histogram_observe(Histogram *histogram, double seconds)
{
    int bucket = 0;
    while (seconds > bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->microseconds += llround(seconds * 1e6);
}

void metrics_count_request(ServerMetrics *metrics, const char *route, int status)
{
    int64_t at = 0;
    while (at < metrics->counter_count &&
           (metrics->counters[at].route != route || metrics->counters[at].status != status))
        at++;
    if (at == metrics->counter_count)
        POOL_APPEND(&metrics->pool, metrics->counters, metrics->counter_count, ((RequestCounter){route, status}));
    metrics->counters[at].count++;
}

static void heading_print(FILE *page, const char *name, const char *type, const char *help)
{
    fprintf(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void histogram_print(FILE *page, const char *name, const char *help, const Histogram *histogram)
{
    long long total = 0;
    heading_print(page, name, "histogram", help);
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        total += histogram->counts[i];
        fprintf(page, "%s_bucket{le=\"%s\"} %lld\n", name,
                isinf(bounds[i]) ? "+Inf" : number_format_real(bounds[i]).text, total);
    }
    fprintf(page, "%s_sum %.6f\n%s_count %lld\n", name, (double)histogram->microseconds * 1e-6, name, total);
}

static void numbers_print(FILE *page, Server *server)
{
    EngineStats engine = engine_stats(server->engine);
    const struct {
        const char *name;
        long long value;
        const char *help;
    } numbers[] = {
        {"minx_requests_open", server->open_requests - 1, "Requests under way, besides this one."},
        {"minx_request_memory_bytes", server->quota.limit, "Memory that requests may reserve."},
        {"minx_request_memory_reserved_bytes", quota_reserved(&server->quota), "Memory that requests have reserved."},
        {"minx_sequences_running", engine.running, "Sequences that have pages of the cache."},
        {"minx_sequences_waiting", engine.waiting, "Sequences that wait for their turn or for pages."},
        {"minx_cache_pages", engine.kv_blocks, "Pages in the cache of keys and values."},
        {"minx_cache_pages_in_use", engine.kv_blocks_in_use, "Pages that sequences hold."},
        {"minx_prompt_tokens_total", engine.prompt_tokens, "Tokens of prompts."},
        {"minx_cached_tokens_total", engine.cached_tokens, "Tokens of prompts that were found in the cache."},
        {"minx_generated_tokens_total", engine.generated_tokens, "Tokens of replies."},
        {"minx_preemptions_total", engine.preemptions, "Times that a sequence gave its pages to an older one."},
        {"minx_passes_total", engine.steps, "Passes of the model."},
    };
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        heading_print(page, numbers[i].name, strstr(numbers[i].name, "_total") ? "counter" : "gauge", numbers[i].help);
        fprintf(page, "%s %lld\n", numbers[i].name, numbers[i].value);
    }
}

bool metrics_handle(HttpRequest *request, Error *error)
{
    const ServerMetrics *metrics = &request->server->metrics;
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    ASSERT(page);
    numbers_print(page, request->server);
    heading_print(page, "minx_requests_total", "counter", "Requests that have ended; 499 means that the client left.");
    for (int64_t i = 0; i < metrics->counter_count; i++)
        fprintf(page, "minx_requests_total{route=\"%s\",status=\"%d\"} %lld\n", metrics->counters[i].route,
                metrics->counters[i].status, (long long)metrics->counters[i].count);
    histogram_print(page, "minx_time_to_first_token_seconds", "From a request's arrival to each reply's first token.",
                    &metrics->time_to_first_token);
    histogram_print(page, "minx_time_between_tokens_seconds", "Between the tokens of a reply.",
                    &metrics->inter_token_latency);
    ASSERT(fclose(page) == 0);
    output_append(&request->response_body, (Text){text, (int64_t)size});
    free(text);
    request->handler = NULL;
    request->content_type = "text/plain; version=0.0.4; charset=utf-8";
    return true;
}
