/* The keys by which data sets set the loss mask, such as `weight` and `train`. Each is obeyed, or else refused by name.
 */
#pragma once

#include "data/loss_mask/sft.h"
#include "data/records/columns.h"

/* Reads whether the message with this index asks to be trained on, or not to be. */
MUST_CHECK bool loss_keys_read_message(const json_t *message, size_t index, TrainFlag *flag, Error *error);

/* Refuses such keys on a whole record, unless they change nothing: every record is trained on at full weight. */
MUST_CHECK bool loss_keys_check_record(const json_t *record, Error *error);
