/* The command line of minx-eval. */
#include "launch/eval/eval.h"

#include "launch/common/output_file.h"

#define AT(member) offsetof(EvalSettings, member)

static const Field options[] = {
    MODEL_ARGUMENT(EvalSettings),
    {FIELD("--text", FIELD_STRING, AT(text)), .metavar = "FILE",
     .help = "print the loss and the perplexity on this text or data set, which is read as in training"},
    {FIELD("--set", FIELD_STRING_LIST, AT(overrides)), .metavar = "KEY=VALUE",
     .help = "with --text: a key of a recipe's source, such as field or overlong, or packing or chat_template"},
    {FIELD("--length", FIELD_INTEGER, AT(length)), .min = 1, .max = 0x1p24, .metavar = "N",
     .help = "the text is read in windows of so many tokens (default: the model's, up to 2048)"},
    {FIELD("--inputs", FIELD_STRING, AT(inputs)), .metavar = "FILE",
     .help = "run the input_ids and pixel_values of a safetensors file, and compare with its logits if it has any"},
    {FIELD("--save", FIELD_STRING, AT(save)), .metavar = "FILE", .help = "write the logits to this safetensors file"},
    {FIELD("--tolerance", FIELD_REAL, AT(tolerance)), .default_value = "1e-4", .max = 1e30, .metavar = "ERROR",
     .help = "the most that a logit may differ by"},
    LAYOUT_OPTIONS(EvalSettings),
    MEMORY_OPTIONS(EvalSettings),
    {0},
};

static bool outputs_check(const EvalSettings *settings, Error *error)
{
    const char *events = settings->inference.events;
    OutputFile logits = {.option = "--save", .path = settings->save, .kind = OUTPUT_LOGITS, .input = settings->inputs};
    OutputFile event_log = {.option = "--events", .path = events, .kind = OUTPUT_EVENTS, .input = settings->text};
    return output_file_check(logits, error) && output_file_check(event_log, error);
}

static bool evaluate(const Session *session, const void *untyped, Error *error)
{
    const EvalSettings *settings = untyped;
    if (!settings->text == !settings->inputs)
        return FAIL_INPUT(error, "give either --text or --inputs");
    bool has_text_options = settings->length > 0 || settings->overrides.count > 0;
    if ((settings->text && settings->save) || (settings->inputs && has_text_options))
        return FAIL_INPUT(error, "--save goes with --inputs, and --length and --set with --text");
    if (!world_all_ok(session->world, session->world->rank != 0 || outputs_check(settings, error), error))
        return false;
    return settings->text ? eval_perplexity(session, settings, error) : eval_logits(session, settings, error);
}

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-eval",
        .usage = "MODEL --text FILE [OPTION]...\n"
                 "       minx-eval MODEL --inputs IN.safetensors [--save OUT.safetensors] [OPTION]...",
        .summary = "Measures a model's loss on a text, or checks its logits against another program's.",
        .examples =
            "  minx-eval openai-community/gpt2 --text input.txt\n"
            "  minx-eval runs/demo --text qa.csv --set columns.prompt=question --set columns.completion=answer\n"
            "  mpirun -n 2 minx-eval runs/demo --inputs expected.safetensors --tolerance 1e-3\n",
        .options = options,
        .settings_size = sizeof(EvalSettings),
        .needs_device = true,
        .run = evaluate,
    };
    return program_main(&program, argc, argv);
}
