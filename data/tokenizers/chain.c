#include "data/tokenizers/chain.h"

enum { MOST_GROWTH = 1 << 16, MOST_TYPES = 16 };

void parts_read(Reader *reader, const json_t *part, const PartType *types, const char *list_key, void *target)
{
    if (!part)
        return;
    const char *names[MOST_TYPES + 2] = {"Sequence"};
    for (int i = 0; types[i].type; i++) {
        ASSERT(i < MOST_TYPES);
        names[i + 1] = types[i].type;
    }
    int choice = reader_choice(reader, part, "type", names, NULL);
    if (choice) {
        types[choice - 1].read(reader, part, types[choice - 1].mode, target);
        return;
    }
    const json_t *list = reader_list(reader, part, list_key);
    for (size_t i = 0; i < json_array_size(list) && !reader->failed; i++)
        parts_read(reader, json_array_get(list, i), types, list_key, target);
}

void chain_append(Reader *reader, Chain *chain, Step step)
{
    int64_t growth = max_i64(1, step.growth);
    for (int i = 0; i < chain->count; i++)
        growth *= max_i64(1, chain->steps[i].growth);
    if (chain->count == CHAIN_MOST_STEPS)
        reader_fail(reader, "the parts take more than the limit of %d steps", CHAIN_MOST_STEPS);
    else if (growth > MOST_GROWTH)
        reader_fail(reader, "the parts could make a text more than %d times as long", MOST_GROWTH);
    else
        chain->steps[chain->count++] = step;
}

static void collector_run(Flow *flow, const Step *step, Piece piece)
{
    buffer_append(&flow->output, piece.text);
}

void chain_append_collector(Reader *reader, Chain *chain)
{
    chain_append(reader, chain, (Step){collector_run});
}

Flow flow_begin(const Chain *chain)
{
    return (Flow){chain, matcher_create()};
}

void flow_end(Flow *flow)
{
    matcher_free(&flow->matcher);
    for (int i = 0; i < flow->chain->count; i++)
        free(flow->rewritten[i].bytes);
    for (int i = 0; i < COUNT_OF(flow->work); i++)
        free(flow->work[i].bytes);
    free(flow->output.bytes);
}

Text flow_run(Flow *flow, Text text)
{
    flow->output.size = 0;
    for (int i = 0; i < COUNT_OF(flow->work); i++)
        flow->work[i].size = 0;
    flow->size = text.size;
    if (text.size)
        flow->chain->steps->run(flow, flow->chain->steps, (Piece){text, true});
    return buffer_text(&flow->output);
}
