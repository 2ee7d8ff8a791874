/* minx-serve with clients that disconnect or are slow, with graceful shutdown, and with ranks that die or stall. */
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "core/math/rng.h"
#include "tests/launch/support/test_server.h"

SHELL_SUITE(serve_faults);

#define ABANDONED "minx_requests_total{route='" COMPLETIONS_ROUTE "',status='499'}"
#define POST_WITH_LENGTH "POST " COMPLETIONS_ROUTE " HTTP/1.1\r\nHost: localhost\r\nContent-Length: "

static bool is_readable(int socket, int milliseconds)
{
    return poll(&(struct pollfd){socket, POLLIN}, 1, milliseconds) == 1;
}

/* Starts a streamed completion, and returns its socket once the first tokens have come. */
static int stream_begin(const char *fields)
{
    int socket = server_send(COMPLETIONS_ROUTE, quoted("{'stream': true, %s}", fields));
    cr_assert(is_readable(socket, 200000));
    return socket;
}

static void expect_stream_failure(int socket, const char *fragment)
{
    const char *last = strstr(server_read(socket).body, "data: {\"error\"");
    cr_assert_not_null(last);
    expect_api_error((ClientResponse){503, last + strlen("data: ")}, 503, fragment);
}

Test(serve_faults, work_stops_when_a_client_disconnects_in_prefill_queued_or_unstreamed)
{
    tiny_model_create();
    server_start(2, "tiny --tensor 1 --max-sequences 1 --pass-tokens 1 " LARGE_CONTEXT);
    int prefilling = server_send(COMPLETIONS_ROUTE, quoted("{'prompt': '%200000d', 'stream': true}", 1));
    metric_await("minx_sequences_running", 1);
    int queued = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS "}");
    metric_await("minx_sequences_waiting", 1);
    close(queued);
    metric_await(ABANDONED, 1);
    cr_expect_gt(metric_value("minx_cache_pages_in_use"), 0);
    close(prefilling);
    server_await_idle();
    cr_expect_eq(metric_value("minx_generated_tokens_total"), 0);

    int unstreamed = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS "}");
    metric_await_nonzero("minx_generated_tokens_total");
    close(unstreamed);
    close(stream_begin(ENDLESS_FIELDS));
    server_await_idle();
    cr_expect(metric_value(ABANDONED) == 4 && metric_value("minx_passes_total") < 200000);
    post_json(COMPLETIONS_ROUTE, "{'prompt': 'a'}");
    server_stop();
}

Test(serve_faults, a_slow_client_times_out_and_one_that_waits_for_the_server_does_not)
{
    tiny_model_create();
    server_start(0, "tiny --client-timeout 0.5 --max-sequences 1 " LARGE_CONTEXT);
    int waiting = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS "}");
    /* This client sends its body a byte at a time. */
    int dripping = server_send_raw(POST_WITH_LENGTH "100000\r\n\r\n");
    for (int drops = 0; !is_readable(dripping, 50); drops++)
        cr_assert(drops < 2000 && send(dripping, " ", 1, MSG_NOSIGNAL) != 0);
    cr_expect_eq(server_read(dripping).status, 0);
    metric_await(ABANDONED, 1);
    cr_expect(!is_readable(waiting, 100));
    close(waiting);
    metric_await(ABANDONED, 2);
    /* This client never reads its stream. */
    int deaf = stream_begin("'prompt': 'a', 'ignore_eos': true, 'max_tokens': 400, 'n': 128, 'logprobs': 20");
    metric_await(ABANDONED, 3);
    close(deaf);
    server_await_idle();
    server_stop();
}

Test(serve_faults, a_client_that_reads_late_misses_nothing_and_requests_may_be_pipelined)
{
    enum { N = 64, MAX_TOKENS = 200 };
    const char *fields =
        quoted("'prompt': 'a', 'ignore_eos': true, 'max_tokens': %d, 'n': %d, 'logprobs': 20", MAX_TOKENS, N);
    tiny_model_create();
    server_start(0, "tiny --max-context 256");
    int late = stream_begin(fields);
    metric_await("minx_generated_tokens_total", N * MAX_TOKENS);
    int finished = 0;
    const char *body = server_read(late).body;
    const char *finish = "\"finish_reason\":\"length\"";
    for (const char *at = strstr(body, finish); at; at = strstr(at + 1, finish))
        finished++;
    cr_expect(finished == N && strstr(body, "data: [DONE]"));
    int both = server_send_raw(POST_WITH_LENGTH "15\r\n\r\n{\"prompt\": \"a\"}GET /health HTTP/1.0\r\n\r\n");
    body = server_read(both).body;
    cr_expect(strstr(body, "text_completion") && strstr(body, "{\"status\":\"ok\"}"), "%s", body);
    server_stop();
}

static double cpu_seconds(int rank)
{
    clockid_t clock;
    struct timespec used;
    ASSERT(clock_getcpuclockid(server_pid(rank), &clock) == 0 && clock_gettime(clock, &used) == 0);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

Test(serve_faults, a_slow_template_holds_up_no_other_request_and_ends_with_its_client)
{
    tiny_model_create();
    text_put("tiny/chat_template.jinja", SPIN_TEMPLATE);
    server_start(0, "tiny --max-context 64");
    int slow = server_send(CHAT_ROUTE, SPIN_REQUEST);
    metric_await("minx_requests_open", 1);
    cr_expect_gt(json_array_size(post_stream(COMPLETIONS_ROUTE, "{'prompt': 'a'}")), 0);
    cr_expect(!is_readable(slow, 0));
    /* Three more occupy the remaining workers. */
    int more[3];
    for (int i = 0; i < COUNT_OF(more); i++)
        more[i] = server_send(CHAT_ROUTE, SPIN_REQUEST);
    metric_await("minx_requests_open", 4);
    for (int i = 0; i < COUNT_OF(more); i++)
        close(more[i]);
    metric_await("minx_requests_open", 1);
    post_json(COMPLETIONS_ROUTE, "{'prompt': 'a'}");
    cr_expect(!is_readable(slow, 0), "the others were let go only when their templates ran out of steps");

    kill(test_server.run.process, SIGTERM);
    while (server_get("/health").status == 200)
        usleep(2000);
    double before = cpu_seconds(0);
    kill(test_server.run.process, SIGTERM);
    expect_api_error(server_read(slow), 503, "a second signal");
    siginfo_t ended;
    ASSERT(waitid(P_PID, test_server.run.process, &ended, WEXITED | WNOWAIT) == 0);
    cr_expect_lt(cpu_seconds(0) - before, 1.0);
    shell_finish(&test_server.run);
    expect_exit(test_server.run, 1, "a second signal stopped the server");
}

/* One request waits behind another, which lasts for as long as this test likes. */
static void expect_drain(int ranks, int signal)
{
    server_start(ranks, "tiny --max-sequences 1 " LARGE_CONTEXT);
    int running = stream_begin(ENDLESS_FIELDS);
    int waiting = server_send(COMPLETIONS_ROUTE, "{'prompt': 'a', 'ignore_eos': true}");
    metric_await("minx_sequences_waiting", 1);
    /* SIGTERM to mpirun would abort the job, so it goes to the ranks themselves. */
    if (signal == SIGTERM) {
        for (int rank = 0; rank < ranks; rank++)
            kill(server_pid(rank), signal);
    } else {
        kill(test_server.run.process, signal);
    }
    while (server_get("/health").status == 200)
        usleep(2000);
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{'prompt': 'a'}"), 503, "shutting down");
    close(running);
    cr_expect_eq(INTEGER_AT(json_parse_or_fail(server_read(waiting).body), "usage.completion_tokens"), 16);
    shell_finish(&test_server.run);
    expect_exit(test_server.run, 0, "finishing 2 open requests");
}

Test(serve_faults, a_signal_lets_open_requests_finish_and_takes_no_more)
{
    tiny_model_create();
    expect_drain(0, SIGINT);
    expect_drain(2, SIGTERM);
    expect_drain(2, SIGUSR1);
}

Test(serve_faults, a_second_signal_ends_open_requests_with_an_error)
{
    tiny_model_create();
    server_start(0, "tiny " LARGE_CONTEXT);
    int streamed = stream_begin(ENDLESS_FIELDS);
    kill(test_server.run.process, SIGTERM);
    kill(test_server.run.process, SIGINT);
    expect_stream_failure(streamed, "a second signal");
    shell_finish(&test_server.run);
    expect_exit(test_server.run, 1, "a second signal stopped the server");
}

/* Signals rank 1 while a streamed request and a plain one are open, and waits for the job to end. */
static void expect_requests_to_fail_with_rank(int signal, const char *message)
{
    int streamed = stream_begin(ENDLESS_FIELDS);
    int unstreamed = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS "}");
    metric_await("minx_sequences_running", 2);
    kill(server_pid(1), signal);
    expect_stream_failure(streamed, message);
    expect_api_error(server_read(unstreamed), 503, message);
    shell_finish(&test_server.run);
}

Test(serve_faults, idle_ranks_sleep_and_a_killed_one_ends_open_requests_with_an_error)
{
    tiny_model_create();
    server_start(2, "tiny " LARGE_CONTEXT);
    double before = cpu_seconds(0) + cpu_seconds(1);
    sleep(1);
    cr_expect_lt(cpu_seconds(0) + cpu_seconds(1) - before, 0.3);
    expect_requests_to_fail_with_rank(SIGKILL, "a rank has failed");
    cr_expect_neq(test_server.run.status, 0);
}

Test(serve_faults, a_stalled_rank_ends_open_requests_with_an_error)
{
    tiny_model_create();
    server_start(2, "tiny --timeout 2 " LARGE_CONTEXT);
    expect_requests_to_fail_with_rank(SIGSTOP, "a rank has stalled");
    expect_exit(test_server.run, 1, "rank 1 seems to have stalled");
}

Test(serve_faults, clients_beyond_the_limit_on_open_files_wait_in_the_backlog)
{
    int sockets[40];
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    ASSERT(prlimit(test_server.run.process, RLIMIT_NOFILE, &(struct rlimit){32, 32}, NULL) == 0);
    for (int i = 0; i < COUNT_OF(sockets); i++)
        sockets[i] = server_send_raw("");
    int last = server_send_raw("GET /health HTTP/1.0\r\n\r\n");
    cr_expect(!is_readable(last, 300));
    for (int i = 0; i < COUNT_OF(sockets); i++)
        close(sockets[i]);
    cr_expect_eq(server_read(last).status, 200);
    server_stop();
    cr_expect_null(strstr(test_server.run.err, "accept"), "%.300s", test_server.run.err);
}

/* What a client of the mixed load expects, where that is not one HTTP status. */
enum { DISCONNECTS = 0, ANY_BUT_SERVER_ERROR = -1 };

typedef struct {
    int socket;
    int status; /* the one that it expects */
} PendingRequest;

/* Sends a random request. One in eight has a corrupt byte in its body, and one in eight is not valid HTTP. */
static PendingRequest random_request_send(Pool *pool, int index)
{
    /* Each body ends in a string that is still open, and gets a random number. */
    static const struct {
        const char *route, *fields;
        int status;
    } kinds[] = {
        {COMPLETIONS_ROUTE, "\"max_tokens\": 9, \"stop\": \"e\", \"prompt\": \"a prefix that many share", 200},
        {COMPLETIONS_ROUTE,
         "\"stream\": true, \"n\": 3, \"echo\": true, \"logprobs\": 2, \"max_tokens\": 5, \"prompt\": \"", 200},
        {CHAT_ROUTE, "\"messages\": [{\"role\": \"user\", \"content\": \"a\"}], \"max_tokens\": 6, \"user\": \"", 200},
        {"/tokenize", "\"prompt\": \"", 200},
        {COMPLETIONS_ROUTE, "\"n\": 0, \"prompt\": \"", 400},
        {"/absent", "\"prompt\": \"", 404},
        {COMPLETIONS_ROUTE, "\"max_tokens\": 100, \"n\": 2, \"prompt\": \"", DISCONNECTS},
        {COMPLETIONS_ROUTE, "\"max_tokens\": 100, \"stream\": true, \"prompt\": \"", DISCONNECTS},
    };
    enum { CORRUPT_BYTE, INVALID_HTTP, DAMAGE_DRAWS = 8 };
    Rng rng = rng_create("mixed requests", index);
    int64_t kind = rng_integer(&rng, 0, COUNT_OF(kinds) - 1);
    int64_t damage = rng_integer(&rng, 0, DAMAGE_DRAWS - 1);
    char *body = pool_format(pool, "{%s%d\"}", kinds[kind].fields, (int)rng_integer(&rng, 0, UINT16_MAX));
    int status = kinds[kind].status;
    if (damage == INVALID_HTTP) {
        bool is_truncated = rng_integer(&rng, 0, 1);
        const char *bytes = pool_format(pool, is_truncated ? POST_WITH_LENGTH "999\r\n\r\n%s" : "%s\r\n\r\n", body);
        return (PendingRequest){.socket = server_send_raw(bytes), .status = DISCONNECTS};
    }
    if (damage == CORRUPT_BYTE) {
        int64_t position = rng_integer(&rng, 0, (int64_t)strlen(body) - 1);
        body[position] = (char)rng_integer(&rng, 1, UINT8_MAX);
        status = ANY_BUT_SERVER_ERROR;
    }
    int socket = client_send_post(pool, test_server.port, kinds[kind].route, body);
    return (PendingRequest){.socket = socket, .status = status};
}

static void random_request_finish(Pool *pool, PendingRequest request, int index)
{
    if (request.status == DISCONNECTS) {
        close(request.socket);
        return;
    }
    ClientResponse response = client_read_response(pool, request.socket);
    bool is_expected = response.status == request.status;
    if (request.status == ANY_BUT_SERVER_ERROR)
        is_expected = response.status >= 200 && response.status < 500;
    if (!is_expected)
        cr_assert_fail("request %d got %d: %s", index, response.status, response.body);
}

static void random_requests_run(int first, int end)
{
    enum { CONCURRENCY = 20 };
    for (int start = first; start < end; start += CONCURRENCY) {
        Pool pool = {0};
        PendingRequest requests[CONCURRENCY];
        for (int i = 0; i < CONCURRENCY; i++)
            requests[i] = random_request_send(&pool, start + i);
        for (int i = 0; i < CONCURRENCY; i++)
            random_request_finish(&pool, requests[i], start + i);
        pool_free(&pool);
    }
    server_await_idle();
}

Test(serve_faults, five_thousand_mixed_requests_leave_no_kv_block_and_no_memory_behind)
{
    tiny_model_create();
    server_start(0, "tiny --max-context 160 --cache-tokens 320");
    random_requests_run(0, 1000);
    int64_t warm = server_memory("RssAnon");
    random_requests_run(1000, 5000);
    int64_t growth = server_memory("RssAnon") - warm;
    cr_log_info("%lld bytes grew by %lld", (long long)warm, (long long)growth);
    /* The sanitizer keeps freed memory, and looks for leaks by itself. */
#ifndef MINX_SANITIZED
    cr_expect(warm > 0 && growth < MIB, "%lld bytes grew by %lld", (long long)warm, (long long)growth);
#endif
    cr_expect(metric_value(ABANDONED) > 0 && metric_value("minx_cached_tokens_total") > 0);
    server_stop();
}
