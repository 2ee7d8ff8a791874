/* Fuzzes the built-in rewards, and the reader of a line's place in samples.jsonl. */
#include "core/config/json.h"
#include "data/records/answer.h"
#include "models/training/rewards/samples.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever an answer holds, it matches itself, unless it is a regular expression. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Pool pool = {0};
    Text text = text_repair_utf8(&pool, (Text){(char *)data, (int64_t)size});
    json_t *record = json_own(&pool, json_pack("{s:s%}", "answer", text.bytes, (size_t)text.size));
    for (RewardMatch match = MATCH_CONTAINS; match <= MATCH_REGEX; match++) {
        Answer answer;
        if (answer_compile(&pool, match, record, &answer, &(Error){0}))
            ASSERT(answer_match(&answer, text) == ANSWER_FOUND || match == MATCH_REGEX);
    }
    ASSERT(sample_line_key(text_of(pool_format(&pool, "%s\n", text.bytes))).step >= 0);
    pool_free(&pool);
    return 0;
}
