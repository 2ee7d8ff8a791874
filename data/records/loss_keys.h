/* The keys by which data sets say what to learn. Each is obeyed, or else refused by name. */
#pragma once

#include "data/records/columns.h"

/* Gives 1 if a message asks to count in the loss, -1 if it asks not to, or else 0. */
MUST_CHECK bool loss_keys_read_message(const json_t *message, size_t index, signed char *wish, Error *error);

/* A whole conversation always counts, and in full. */
MUST_CHECK bool loss_keys_check_record(const json_t *record, Error *error);
