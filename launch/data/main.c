/* minx-data: builds token caches, shows the batch of a step, and tokenizes a text. */
#include <string.h>

#include "core/text.h"
#include "launch/common/recipe_options.h"
#include "launch/data/commands.h"

#define AT(member) offsetof(DataSettings, member)

static const struct {
    const char *name, *input_name;
    bool (*run)(const Session *session, const DataSettings *settings, Error *error);
} commands[] = {
    {"prepare", "RECIPE", command_prepare},
    {"batch", "RECIPE", command_batch},
    {"tokenize", "MODEL", command_tokenize},
};

static const Field options[] = {
    {FIELD("COMMAND", FIELD_STRING, AT(command)), .required = true, .help = "prepare, batch or tokenize"},
    {FIELD("RECIPE or MODEL", FIELD_STRING, AT(input)),
     .help = "a YAML file; or a model, a tokenizer.json, a SentencePiece .model file or 'bytes'"},
    {FIELD("--step", FIELD_INTEGER, AT(step)), .default_value = "1", .min = 1, .max = 1e18, .metavar = "N",
     .help = "the batch's step, counted from 1 across stages"},
    {FIELD("--threads", FIELD_AUTO, AT(threads)), .min = 1, .max = MAX_THREADS, .metavar = "N",
     .help = "threads in each rank that tokenize a recipe's sources (default: its share of the cores)"},
    SET_OPTION(DataSettings),
    {FIELD("--file", FIELD_STRING, AT(file)), .metavar = "FILE", .help = "the text to tokenize, taken byte for byte"},
    {0},
};

static bool command_run(const Session *session, const void *untyped, Error *error)
{
    const DataSettings *settings = untyped;
    World world = *session->world;
    world.threads = settings->threads ? (int)settings->threads : world.threads;
    Session threaded = *session;
    threaded.world = &world;
    const char *names[COUNT_OF(commands)];
    for (int i = 0; i < COUNT_OF(commands); i++) {
        names[i] = commands[i].name;
        if (strcmp(settings->command, names[i]) == 0)
            return settings->input ? commands[i].run(&threaded, settings, error)
                                   : FAIL_INPUT(error, "%s is missing; --help shows the usage", commands[i].input_name);
    }
    return FAIL_INPUT(error, "there is no command '%s'; use %s", settings->command,
                      string_list_format(session->pool, (StringList){names, COUNT_OF(names)}));
}

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-data",
        .usage = "prepare RECIPE [OPTION]...\n"
                 "       minx-data batch RECIPE [OPTION]...\n"
                 "       minx-data tokenize MODEL --file FILE [OPTION]...",
        .summary =
            "prepare builds the token caches that training would, alone or under mpirun, and describes each source.\n"
            "batch shows what a step trains on: each row's documents, with their special tokens and the loss mask.\n"
            "tokenize prints the ids of a text, with no special token added.",
        .examples = "  mpirun minx-data prepare recipe.yaml --set data.cache=/scratch/tokens\n"
                    "  minx-data batch recipe.yaml --step 100\n"
                    "  minx-data batch recipe.yaml --step 100 --json\n"
                    "  minx-data tokenize models/gpt2 --file input.txt --json\n",
        .options = options,
        .settings_size = sizeof(DataSettings),
        .run = command_run,
    };
    return program_main(&program, argc, argv);
}
