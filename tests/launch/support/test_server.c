#include "tests/launch/support/test_server.h"

#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/log.h"
#include "core/system/host.h"

enum { TIMEOUT_SECONDS = 200, POLL_MICROSECONDS = 2000 };

TestServer test_server;

void tiny_model_create(void)
{
    shell_ok("minx-convert \"$FIXTURES/format-1\" tiny --to hf");
    text_put("tiny/chat_template.jinja", "{{ preface }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
                                         "{% if add_generation_prompt %}<assistant>{% endif %}");
}

void server_start(int ranks, const char *arguments)
{
    server_start_under(ranks ? quoted("mpirun -n %d", ranks) : "", arguments);
}

void server_start_under(const char *launcher, const char *arguments)
{
    static const char before_port[] = "at http://127.0.0.1:";
    /* Each rank leaves its process id in a file, for server_pid. */
    test_server.run = shell_start(pool_format(test_pool(),
                                              "exec %s sh -c 'echo $$ >rank-${OMPI_COMM_WORLD_RANK:-0}; exec \"$@\"' - "
                                              "minx-serve --port 0 --threads 1 %s",
                                              launcher, arguments));
    file_wait(test_server.run.err);
    const char *found = NULL;
    while (!found) {
        const char *log = text_get(test_server.run.err).bytes;
        found = strstr(log, before_port);
        cr_assert(found || waitpid(test_server.run.process, NULL, WNOHANG) == 0, "the server has ended: %s", log);
        usleep(POLL_MICROSECONDS);
    }
    /* The line may have been only partly written at first, so it is read again. */
    found = strstr(text_get(test_server.run.err).bytes, before_port);
    test_server.port = (int)strtol(found + strlen(before_port), NULL, 10);
}

pid_t server_pid(int rank)
{
    pid_t process = (pid_t)strtol(text_get(pool_format(test_pool(), "rank-%d", rank)).bytes, NULL, 10);
    ASSERT(process > 1);
    return process;
}

void server_stop(void)
{
    kill(server_pid(0), SIGTERM);
    shell_finish(&test_server.run);
    cr_expect_eq(test_server.run.status, 0, "%s", test_server.run.err);
}

char *quoted(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    ASSERT(vasprintf(&text, format, arguments) >= 0);
    va_end(arguments);
    pool_defer(test_pool(), free, text);
    for (char *at = strchr(text, '\''); at; at = strchr(at, '\''))
        *at = '"';
    return text;
}

char *repeated(const char *piece, int64_t count)
{
    char *text = POOL_NEW(test_pool(), char, count *(int64_t)strlen(piece) + 1);
    char *end = text;
    for (int64_t i = 0; i < count; i++)
        end = stpcpy(end, piece);
    return text;
}

int64_t server_memory(const char *label)
{
    return KIB * strtol(host_read_value(test_pool(), quoted("/proc/%d/status", server_pid(0)), label), NULL, 10);
}

ClientResponse server_post(const char *path, const char *body)
{
    return server_request("POST", path, NULL, quoted("%s", body));
}

ClientResponse server_get(const char *path)
{
    return server_request("GET", path, NULL, NULL);
}

int server_send(const char *path, const char *body)
{
    return client_send_post(test_pool(), test_server.port, path, quoted("%s", body));
}

ClientResponse server_request(const char *method, const char *path, const char *headers, const char *body)
{
    return client_request(test_pool(), test_server.port, method, path, headers, body);
}

int server_send_raw(const char *bytes)
{
    return client_send_raw(test_server.port, bytes);
}

ClientResponse server_read(int socket)
{
    return client_read_response(test_pool(), socket);
}

static const char *post_ok(const char *path, const char *body)
{
    ClientResponse response = server_post(path, body);
    cr_assert_eq(response.status, 200, "%.300s gave %d: %s", body, response.status, response.body);
    return response.body;
}

json_t *post_json(const char *path, const char *body)
{
    return json_parse_or_fail(post_ok(path, body));
}

json_t *post_stream(const char *path, const char *body)
{
    json_t *chunks = json_own(test_pool(), json_array());
    const char *members = body + strlen("{");
    const char *rest = post_ok(path, quoted("{'stream': true, %s", members));
    while (strcmp(rest, "data: [DONE]\n\n") != 0) {
        const char *end = strstr(rest, "\n\n");
        cr_assert(end && text_starts_with(text_of(rest), "data: "), "not an event: %s", rest);
        const char *json = rest + strlen("data: ");
        json_array_append(chunks, json_parse_or_fail(pool_strndup(test_pool(), json, end - json)));
        rest = end + strlen("\n\n");
    }
    return chunks;
}

/* Merges a chunk's choice into the whole one: strings and lists are appended, and `delta` becomes `message`. */
static void choice_merge(json_t *whole, json_t *delta)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (delta, name, value) {
        const char *key = strcmp(name, "delta") == 0 ? "message" : name;
        json_t *before = json_object_get(whole, key);
        if (json_is_string(before))
            json_object_set_new(whole, key,
                                json_pack("s%+%", json_string_value(before), json_string_length(before),
                                          json_string_value(value), json_string_length(value)));
        else if (json_is_array(before))
            json_array_extend(before, value);
        else if (json_is_object(before))
            choice_merge(before, value);
        else
            json_object_set_new(whole, key, json_deep_copy(value));
    }
}

json_t *stream_join_choices(json_t *chunks)
{
    json_t *choices = json_own(test_pool(), json_array());
    for (size_t i = 0; i < json_array_size(chunks); i++) {
        json_t *delta = json_array_get(json_at(json_array_get(chunks, i), "choices"), 0);
        size_t index = json_integer_value(json_object_get(delta, "index"));
        while (json_array_size(choices) <= index)
            json_array_append_new(choices, json_object());
        choice_merge(json_array_get(choices, index), delta);
    }
    return choices;
}

void expect_api_error(ClientResponse response, int status, const char *fragment)
{
    cr_assert_eq(response.status, status, "expected %d and '%s', but got %d: %.300s", status, fragment, response.status,
                 response.body);
    json_t *error = json_at(json_parse_or_fail(response.body), "error");
    cr_expect(TEXT_AT(error, "type") && json_at(error, "param") && json_at(error, "code"));
    EXPECT_CONTAINS(TEXT_AT(error, "message"), fragment);
}

double metric_value(const char *name)
{
    const char *line = strstr(server_get("/metrics").body, quoted("\n%s ", name));
    return line ? strtod(line + 1 + strlen(name), NULL) : 0.0;
}

static void metric_await_range(const char *name, double min, double max)
{
    double start = clock_seconds();
    while (true) {
        double value = metric_value(name);
        if (value >= min && value <= max)
            return;
        cr_assert_lt(clock_seconds() - start, TIMEOUT_SECONDS, "%s stays at %g", name, value);
        usleep(POLL_MICROSECONDS);
    }
}

void metric_await(const char *name, double value)
{
    metric_await_range(name, value, value);
}

void metric_await_nonzero(const char *name)
{
    metric_await_range(name, 1, INFINITY);
}

void server_await_idle(void)
{
    metric_await("minx_requests_open", 0);
    metric_await("minx_sequences_running", 0);
    metric_await("minx_sequences_waiting", 0);
    metric_await("minx_cache_pages_in_use", 0);
}

void expect_json_equal(const json_t *value, const json_t *expected)
{
    cr_expect(json_equal(value, expected), "expected %.2000s\nbut got %.2000s",
              json_format(test_pool(), expected, JSON_ENCODE_ANY), json_format(test_pool(), value, JSON_ENCODE_ANY));
}
