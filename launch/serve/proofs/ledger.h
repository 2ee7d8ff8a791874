/* Keeps what a commission's proofs came to, and writes it as the protocol's results and callbacks. Each nonce's part is
 * kept as text, which takes a small share of the memory that a tree of JSON would. */
#pragma once

#include "data/tokenizers/buffer.h"
#include "launch/serve/proofs/commission.h"

typedef struct {
    const Commission *commission;
    struct Entry *entries; /* for each of a list's nonces */
    Buffer texts;          /* a round's are its artifacts since the last callback, with commas between */
} Ledger;

/* What a list's results count against the room for jobs, and the most that they come to as JSON. */
int64_t ledger_bytes(const Commission *commission);
int64_t ledger_text_bytes(const Commission *commission);

Ledger ledger_open(const Commission *commission);
void ledger_close(Ledger *ledger);

/* A nonce that is never noted counts as one that could not be computed. */
void ledger_note(Ledger *ledger, int64_t index, const Proof *proof);

/* Of a round, which then starts afresh. */
Text ledger_take_callback(Pool *pool, Ledger *ledger);

typedef struct {
    Text result, callback;
} Report;

/* Of a list. `about` is what the result says of the server, and the callback lies in `pool`. It fails if nothing could
 * be validated. */
MUST_CHECK bool ledger_report(Pool *result_pool, Pool *pool, const Ledger *ledger, const char *id, json_t *about,
                              Report *report, Error *error);
