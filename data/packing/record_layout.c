/* Finds the parts of a record from the runs in its loss mask. */
#include "data/packing/record_layout.h"

/* Returns the end of the run of equal values that starts at `first`. */
static int64_t run_end(const bool *values, int64_t first, int64_t count)
{
    int64_t end = first;
    while (end < count && values[end] == values[first])
        end++;
    return end;
}

bool record_layout_read(const TokenCache *cache, Range record, RecordLayout *layout, Error *error)
{
    Pool pool = {0};
    bool *loss_mask = POOL_NEW(&pool, bool, record.count);
    bool ok = column_read(cache->loss_mask, record, loss_mask, error);
    bool is_pair = token_cache_objective(cache) == OBJECTIVE_DPO;
    int64_t prompt_length = run_end(loss_mask, 0, record.count);
    int64_t first_length = is_pair ? run_end(loss_mask, prompt_length, record.count) : prompt_length;
    *layout = (RecordLayout){prompt_length, {record.first, first_length}};
    *(is_pair ? &layout->second : &layout->json) = (Range){record.first + first_length, record.count - first_length};
    pool_free(&pool);
    return ok;
}
