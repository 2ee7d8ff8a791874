/* Builds lists of tokenizer steps, and runs text through them. */
#include "data/tokenizers/components/steps.h"

enum { MAX_GROWTH = 1 << 16, MAX_TYPES = 16 };

void components_read(TokenizerReader *reader, const json_t *component, const ComponentType *types, const char *list_key,
                     void *target)
{
    if (!component)
        return;
    const char *names[MAX_TYPES + 2] = {"Sequence"};
    for (int i = 0; types[i].type; i++) {
        ASSERT(i < MAX_TYPES);
        names[i + 1] = types[i].type;
    }
    int choice = reader_choice(reader, component, "type", names, NULL);
    if (choice) {
        types[choice - 1].read(reader, component, types[choice - 1].mode, target);
        return;
    }
    const json_t *list = reader_list(reader, component, list_key);
    for (size_t i = 0; i < json_array_size(list) && !reader->failed; i++)
        components_read(reader, json_array_get(list, i), types, list_key, target);
}

void step_list_append(TokenizerReader *reader, StepList *steps, TokenizerStep step)
{
    int64_t growth = max_i64(1, step.max_growth);
    for (int i = 0; i < steps->count; i++)
        growth *= max_i64(1, steps->items[i].max_growth);
    if (steps->count == TOKENIZER_MAX_STEPS)
        reader_fail(reader, "the components take more than the limit of %d steps", TOKENIZER_MAX_STEPS);
    else if (growth > MAX_GROWTH)
        reader_fail(reader, "the components could make a text more than %d times as long", MAX_GROWTH);
    else
        steps->items[steps->count++] = step;
}

static void collector_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    buffer_append(&runner->output, piece.text);
}

void step_list_append_collector(TokenizerReader *reader, StepList *steps)
{
    step_list_append(reader, steps, (TokenizerStep){collector_run});
}

StepRunner runner_create(const StepList *steps)
{
    return (StepRunner){steps, matcher_create()};
}

void runner_free(StepRunner *runner)
{
    matcher_free(&runner->matcher);
    for (int i = 0; i < runner->steps->count; i++)
        free(runner->step_buffers[i].bytes);
    for (int i = 0; i < COUNT_OF(runner->model_buffers); i++)
        free(runner->model_buffers[i].bytes);
    free(runner->output.bytes);
}

Text runner_run(StepRunner *runner, Text text)
{
    runner->output.size = 0;
    for (int i = 0; i < COUNT_OF(runner->model_buffers); i++)
        runner->model_buffers[i].size = 0;
    runner->text_size = text.size;
    if (text.size)
        runner->steps->items->run(runner, runner->steps->items, (TextPiece){text, true});
    return buffer_text(&runner->output);
}
