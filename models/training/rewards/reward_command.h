/* The user's reward command, which reads lines of JSON and answers each with a number on a line. */
#pragma once

#include "core/log.h"
#include "optim/objective.h"

typedef struct RewardCommand RewardCommand;

/* For a dry run. Fails if the program is named by a path, and is no executable file. It starts nothing. */
MUST_CHECK bool reward_command_check(const RewardConfig *config, Error *error);

/* The command runs until the pool is freed. */
MUST_CHECK bool reward_command_start(Pool *pool, Log *log, const RewardConfig *config, RewardCommand **command,
                                     Error *error);

/* Fails if the command, which has answered all that it was asked, has since ended or printed more. */
MUST_CHECK bool reward_command_check_idle(RewardCommand *command, Error *error);

typedef struct {
    Text lines; /* each ends with a line feed */
    int64_t count;
    double *rewards; /* [count] */
    double timeout;  /* the longest wait for the next answer, in seconds */
} RewardRequest;

/* Begins a request, whose memory must last until it is done. */
void reward_command_ask(RewardCommand *command, RewardRequest request);

/* Exchanges lines for at most `seconds`, and sets `*is_done` once the request has all its rewards. */
MUST_CHECK bool reward_command_poll(RewardCommand *command, double seconds, bool *is_done, Error *error);
