/* A request's lines are written while its answers are read, so neither pipe can fill up for good, and the command may
 * work on many lines at once. */
#include "models/training/rewards/reward_command.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <unistd.h>

#include "core/number.h"
#include "models/training/rewards/child_process.h"

enum { MAX_ANSWER_BYTES = 200 };

#define MAX_REWARD 1e30
#define NOTICE_SECONDS 15.0
#define ONE_LINE_EACH "it must print one number for each line, and anything else to standard error"

struct RewardCommand {
    Pool *pool;
    Log *log;
    const char *name;
    ChildProcess *child;
    bool has_answered; /* or its silence has been remarked on */
    bool has_finished_request;

    RewardRequest request;
    int64_t sent_bytes, answers;
    double asked_at, answered_at;
    char line[MAX_ANSWER_BYTES + 1]; /* the answer that is being read */
    int64_t line_size;
};

bool reward_command_check(const RewardConfig *config, Error *error)
{
    Pool pool = {0};
    const char *program = path_expand_user(&pool, "", config->command->children[0]->text);
    const char *path = path_join(&pool, reward_directory(&pool, config), program);
    bool ok = !strchr(program, '/') || access(path, X_OK) == 0 ||
              FAIL_NODE(config->command, error, "cannot start %s: %s", path, strerror(errno));
    pool_free(&pool);
    return ok;
}

bool reward_command_start(Pool *pool, Log *log, const RewardConfig *config, RewardCommand **command, Error *error)
{
    const Node *words = config->command;
    const char **arguments = POOL_NEW(pool, const char *, words->count + 1);
    const char *name = "the reward command";
    for (int i = 0; i < words->count; i++) {
        arguments[i] = path_expand_user(pool, "", words->children[i]->text);
        if (i < 2 && strlen(arguments[i]) <= MAX_ANSWER_BYTES)
            name = pool_format(pool, "%s %s", name, arguments[i]);
    }
    *command = POOL_NEW(pool, RewardCommand, 1);
    **command = (RewardCommand){.pool = pool, .log = log, .name = name};
    if (child_process_start(pool, arguments, reward_directory(pool, config), &(*command)->child, error))
        return true;
    node_prefix_path(words, error);
    return false;
}

static bool answer_end(RewardCommand *command, Error *error)
{
    Text answer = text_trim((Text){command->line, command->line_size});
    answer.bytes[answer.size] = '\0';
    command->line_size = 0;
    double reward = 0.0;
    if ((int64_t)strlen(answer.bytes) != answer.size || !number_parse_real(answer.bytes, &reward))
        return FAIL_RUN(error, "%s answered '%s', which is not a finite number; " ONE_LINE_EACH, command->name,
                        answer.bytes);
    if (fabs(reward) > MAX_REWARD)
        return FAIL_RUN(error, "%s answered %s, and a reward must lie within %g of 0", command->name, answer.bytes,
                        MAX_REWARD);
    command->request.rewards[command->answers++] = reward;
    command->answered_at = clock_seconds();
    command->has_answered = true;
    return true;
}

static bool surplus_fail(const RewardCommand *command, const char *surplus, Error *error)
{
    bool is_late = !command->request.count && command->has_finished_request;
    return FAIL_RUN(error, "%s printed more lines than it was sent: '%.*s'%s; " ONE_LINE_EACH, command->name,
                    (int)min_i64(MAX_ANSWER_BYTES, (int64_t)strcspn(surplus, "\n")), surplus,
                    is_late ? ", so its last rewards in samples.jsonl may belong to other samples" : "");
}

static bool output_parse(RewardCommand *command, Text output, Error *error)
{
    for (int64_t at = 0; at < output.size; at++) {
        if (command->answers == command->request.count)
            return surplus_fail(command, output.bytes + at, error);
        if (output.bytes[at] == '\n') {
            if (!answer_end(command, error))
                return false;
        } else if (command->line_size < MAX_ANSWER_BYTES) {
            command->line[command->line_size++] = output.bytes[at];
        } else {
            return FAIL_RUN(error, "%s printed a line of more than %d bytes: '%.40s...'; " ONE_LINE_EACH, command->name,
                            MAX_ANSWER_BYTES, command->line);
        }
    }
    return true;
}

/* Takes in what the command has printed, and fails if that is all there will ever be. Its own children may keep the
 * pipe open after it has ended. */
static bool output_read(RewardCommand *command, Error *error)
{
    const char *ending = child_process_ending(command->pool, command->child, 0.0);
    char bytes[4 * KIB];
    ssize_t size = read(command->child->output, bytes, sizeof bytes - 1);
    if (size > 0) {
        bytes[size] = '\0';
        return output_parse(command, (Text){bytes, size}, error);
    }
    if (size < 0 && !ending)
        return true;
    if (!ending)
        ending = child_process_ending(command->pool, command->child, 0.5);
    error_set(error, ERROR_FAILED, "%s %s", command->name, ending ? ending : "closed its output");
    if (command->request.count)
        error_append(error, pool_format(command->pool, " after answering %lld of %lld lines",
                                        (long long)command->answers, (long long)command->request.count));
    error_append(error, "; it must go on answering until its input ends");
    return false;
}

bool reward_command_check_idle(RewardCommand *command, Error *error)
{
    command->request = (RewardRequest){0};
    command->answers = 0;
    return output_read(command, error);
}

void reward_command_ask(RewardCommand *command, RewardRequest request)
{
    command->request = request;
    command->sent_bytes = 0;
    command->answers = 0;
    command->asked_at = clock_seconds();
    command->answered_at = command->asked_at;
}

static void input_write(RewardCommand *command)
{
    Text rest = text_from(command->request.lines, command->sent_bytes);
    if (rest.size)
        command->sent_bytes += max_i64(0, write(command->child->input, rest.bytes, (size_t)rest.size));
}

static bool silence_check(RewardCommand *command, Error *error)
{
    double seconds = clock_seconds() - command->answered_at;
    if (!command->has_answered && seconds > NOTICE_SECONDS) {
        log_notice(command->log, "%s has not answered yet; it must answer each line as it comes, and flush its output",
                   command->name);
        command->has_answered = true;
    }
    return seconds < command->request.timeout ||
           FAIL_RUN(error,
                    "%s answered %lld of %lld lines, and then nothing for %g seconds; it must answer each line as it "
                    "comes and flush its output, and if it is only slow, raise the reward's `timeout`",
                    command->name, (long long)command->answers, (long long)command->request.count,
                    command->request.timeout);
}

/* A command that prints two numbers for each line seems done halfway, with the wrong rewards. So after the last answer
 * it must stay silent for as long as a few answers have taken. Once it has done so, a second is enough. */
static double settled_at(const RewardCommand *command)
{
    double per_answer = (command->answered_at - command->asked_at) / (double)command->request.count;
    return command->answered_at + fmin(0.005 + 4.0 * per_answer, command->has_finished_request ? 1.0 : INFINITY);
}

bool reward_command_poll(RewardCommand *command, double seconds, bool *is_done, Error *error)
{
    double deadline = clock_seconds() + seconds;
    bool is_settling = false;
    do {
        bool has_input = command->sent_bytes < command->request.lines.size;
        is_settling = command->answers == command->request.count && !has_input;
        struct pollfd pipes[] = {{command->child->output, POLLIN}, {command->child->input, has_input ? POLLOUT : 0}};
        double until = is_settling ? fmin(deadline, settled_at(command)) : deadline;
        poll(pipes, COUNT_OF(pipes), (int)ceil(1e3 * fmax(0.0, until - clock_seconds())));
        input_write(command);
        if (!output_read(command, error))
            return false;
        *is_done = is_settling && clock_seconds() >= settled_at(command);
    } while (!*is_done && clock_seconds() < deadline);
    command->has_finished_request |= *is_done;
    return is_settling || silence_check(command, error);
}
