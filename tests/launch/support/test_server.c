#include "tests/launch/support/test_server.h"

#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/log.h"
#include "core/system/host.h"

enum { PATIENCE_SECONDS = 200 };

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
    static const char mark[] = "at http://127.0.0.1:";
    test_server.run = shell_start(pool_format(test_pool(),
                                              "exec %s sh -c 'echo $$ >rank-${OMPI_COMM_WORLD_RANK:-0}; exec \"$@\"' - "
                                              "minx-serve --port 0 --threads 1 %s",
                                              launcher, arguments));
    const char *found = NULL;
    for (file_wait(test_server.run.err); !found; usleep(2000)) {
        const char *said = text_get(test_server.run.err).bytes;
        found = strstr(said, mark);
        cr_assert(found || waitpid(test_server.run.process, NULL, WNOHANG) == 0, "the server has ended: %s", said);
    }
    test_server.port = (int)strtol(strstr(text_get(test_server.run.err).bytes, mark) + strlen(mark), NULL, 10);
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
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    return text;
}

char *repeated(const char *piece, int64_t count)
{
    char *text = POOL_NEW(test_pool(), char, count *(int64_t)strlen(piece) + 1);
    for (char *end = text; count--;)
        end = stpcpy(end, piece);
    return text;
}

int64_t server_memory(const char *label)
{
    return KIB * strtol(host_read_value(test_pool(), quoted("/proc/%d/status", server_pid(0)), label), NULL, 10);
}

ClientResponse server_post(const char *path, const char *body)
{
    return client_request(test_pool(), test_server.port, "POST", path, NULL, quoted("%s", body));
}

ClientResponse server_get(const char *path)
{
    return client_request(test_pool(), test_server.port, "GET", path, NULL, NULL);
}

int server_send(const char *path, const char *body)
{
    return client_send_post(test_pool(), test_server.port, path, quoted("%s", body));
}

static const char *body_of(const char *path, const char *body)
{
    ClientResponse response = server_post(path, body);
    cr_assert_eq(response.status, 200, "%.300s gave %d: %s", body, response.status, response.body);
    return response.body;
}

json_t *post_json(const char *path, const char *body)
{
    return json_parse_or_fail(body_of(path, body));
}

json_t *post_stream(const char *path, const char *body)
{
    json_t *events = json_own(test_pool(), json_array());
    const char *rest = body_of(path, quoted("{'stream': true, %s", body + 1));
    for (const char *end; strcmp(rest, "data: [DONE]\n\n") != 0; rest = end + 2) {
        end = strstr(rest, "\n\n");
        cr_assert(end && strncmp(rest, "data: ", 6) == 0, "not an event: %s", rest);
        json_array_append(events, json_parse_or_fail(pool_strndup(test_pool(), rest + 6, end - rest - 6)));
    }
    return events;
}

static void piece_add(json_t *whole, json_t *piece)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (piece, name, value) {
        const char *key = strcmp(name, "delta") == 0 ? "message" : name;
        json_t *before = json_object_get(whole, key);
        if (json_is_string(before))
            json_object_set_new(whole, key,
                                json_pack("s%+%", json_string_value(before), json_string_length(before),
                                          json_string_value(value), json_string_length(value)));
        else if (json_is_array(before))
            json_array_extend(before, value);
        else if (json_is_object(before))
            piece_add(before, value);
        else
            json_object_set_new(whole, key, json_deep_copy(value));
    }
}

json_t *stream_join_choices(json_t *events)
{
    json_t *choices = json_own(test_pool(), json_array());
    for (size_t i = 0; i < json_array_size(events); i++) {
        json_t *piece = json_array_get(json_at(json_array_get(events, i), "choices"), 0);
        size_t index = json_integer_value(json_object_get(piece, "index"));
        while (json_array_size(choices) <= index)
            json_array_append_new(choices, json_object());
        piece_add(json_array_get(choices, index), piece);
    }
    return choices;
}

void expect_api_error(ClientResponse response, int status, const char *fragment)
{
    cr_assert_eq(response.status, status, "expected %d and '%s', but got %d: %.300s", status, fragment, response.status,
                 response.body);
    json_t *failure = json_at(json_parse_or_fail(response.body), "error");
    cr_expect(TEXT_AT(failure, "type") && json_at(failure, "param") && json_at(failure, "code"));
    EXPECT_CONTAINS(TEXT_AT(failure, "message"), fragment);
}

double metric_value(const char *name)
{
    const char *line = strstr(server_get("/metrics").body, quoted("\n%s ", name));
    return line ? strtod(line + 1 + strlen(name), NULL) : 0.0;
}

static void metric_await_range(const char *name, double least, double most)
{
    double start = clock_seconds();
    for (double value; (value = metric_value(name)) < least || value > most; usleep(2000))
        cr_assert_lt(clock_seconds() - start, PATIENCE_SECONDS, "%s stays at %g", name, value);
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
