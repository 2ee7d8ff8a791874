/* The exchange with a reward command, and each way in which one can fail. */
#include "models/training/rewards/reward_command.h"

#include "core/buffer.h"
#include "core/config/json.h"
#include "tests/support/suite.h"

SUITE(reward_exchange);

/* Runs `script` in sh on the request's lines. Returns the error, or NULL. */
static const char *script_ask(const char *script, RewardRequest request)
{
    Pool pool = {0};
    json_t *words = json_own(&pool, json_pack("[s,s,s]", "sh", "-c", script));
    RewardConfig config = {.command = json_to_node(&pool, words, &(Node){.origin = "test", .folder = ""})};
    RewardCommand *command = NULL;
    Error error;
    Log log = {0};
    cr_assert(reward_command_start(&pool, &log, &config, &command, &error), "%s", error.message);
    reward_command_ask(command, request);
    bool ok = true;
    for (bool is_done = false; ok && !is_done;)
        ok = reward_command_poll(command, 0.05, &is_done, &error);
    pool_free(&pool);
    return ok ? NULL : pool_format(test_pool(), "%s", error.message);
}

static RewardRequest three_lines(double timeout)
{
    return (RewardRequest){
        .lines = text_of("a\nb\nc\n"), .count = 3, .rewards = POOL_NEW(test_pool(), double, 3), .timeout = timeout};
}

Test(reward_exchange, numbers_are_read_as_programs_print_them)
{
    RewardRequest request = three_lines(100);
    cr_assert_null(script_ask(
        "printf ' 1\\r\\n-2.5e-1'; sleep 0.01; printf '0\\n%s\\n' $PYTHONUNBUFFERED; cat >/dev/null", request));
    cr_expect(request.rewards[0] == 1.0 && request.rewards[1] == -2.5e-10 && request.rewards[2] == 1.0);
}

Test(reward_exchange, more_than_a_pipe_holds_passes_both_ways)
{
    enum { COUNT = 50000 };
    Buffer lines = {0};
    for (int i = 0; i < COUNT; i++) {
        int64_t size = i == 7 ? MIB : 3;
        memset(buffer_extend(&lines, size), '0' + i % 10, (size_t)size);
        buffer_append(&lines, text_of("\n"));
    }
    RewardRequest request = {.lines = buffer_finish(test_pool(), &lines),
                             .count = COUNT,
                             .rewards = POOL_NEW(test_pool(), double, COUNT),
                             .timeout = 100};
    cr_assert_null(script_ask("grep --line-buffered -o '^.'", request));
    for (int i = 0; i < COUNT; i++)
        cr_assert_eq(request.rewards[i], i % 10);
}

Test(reward_exchange, the_watch_for_surplus_lines_grows_with_a_slow_command_and_is_no_timeout)
{
    RewardRequest request = three_lines(1.0);
    request.lines = text_of("a\n");
    request.count = 1;
    EXPECT_CONTAINS(script_ask("sleep 0.45; echo 1; sleep 1.15; echo 2; cat >/dev/null", request), "was sent: '2'");
}

Test(reward_exchange, each_failure_is_named)
{
    static const struct {
        const char *script, *message;
    } cases[] = {
        {"echo 1; exit 7", "exited with status 7 after answering 1 of 3 lines"},
        {"kill -SEGV $$", "was ended by signal 11"},
        {"sleep 1000 & exit 1", "exited with status 1"},
        {"exec >&-; cat >/dev/null", "closed its output"},
        {"echo Loading; cat >/dev/null", "answered 'Loading', which is not a finite number"},
        {"echo nan; cat >/dev/null", "answered 'nan'"},
        {"echo; cat >/dev/null", "answered ''"},
        {"printf '1\\0x\\n'; cat >/dev/null", "not a finite number"},
        {"echo 1e300; cat >/dev/null", "a reward must lie within"},
        {"while read -r line; do printf '1\\n2\\n'; done", "more lines than it was sent"},
        {"read -r a; sleep 0.2; printf '1\\n2\\n3\\n'; sleep 0.05; echo 4; cat >/dev/null", "than it was sent: '4'"},
        {"head -c 50000 /dev/zero | tr '\\0' 1; cat >/dev/null", "a line of more than 200 bytes"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *message = script_ask(cases[i].script, three_lines(100));
        cr_expect(message && strstr(message, cases[i].message), "%s: %s", cases[i].script, message);
    }
    EXPECT_CONTAINS(script_ask("cat >/dev/null", three_lines(0.1)), "answered 0 of 3 lines, and then nothing for 0.1");
}
