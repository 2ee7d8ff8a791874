#include "launch/generate/generate.h"

#define AT(member) offsetof(GenerateSettings, member)

static const Field options[] = {
    MODEL_ARGUMENT(GenerateSettings),
    {"--prompt", FIELD_TEXT, AT(prompt), .placeholder = "TEXT",
     .help = "the text to continue; an empty one starts a document"},
    {"--chat", FIELD_BOOLEAN, AT(chat),
     .help = "answer the prompt as a user's message, through the model's chat template"},
    {"--system", FIELD_TEXT, AT(system), .placeholder = "TEXT", .help = "with --chat: a system message"},
    {"--ids", FIELD_TEXT, AT(ids), .placeholder = "1,2,3", .help = "token ids in place of a prompt"},
    {"--image", FIELD_TEXTS, AT(images), .placeholder = "FILE",
     .help = "a JPEG or PNG file to classify, or for the prompt to refer to; may be repeated"},
    {"--top", FIELD_INTEGER, AT(top), .fallback = "5", .least = 1, .most = 1e9, .placeholder = "N",
     .help = "the labels that a classifier prints"},
    {"--max-tokens", FIELD_INTEGER, AT(max_tokens), .most = GENERATE_MOST_TOKENS, .placeholder = "N",
     .help = "the most tokens to add (default: the model's, else 256)"},
    {"--temperature", FIELD_REAL, AT(sampling.temperature), .fallback = "0", .most = 1e6, .placeholder = "T",
     .help = "0 always takes the likeliest token"},
    {"--temp", FIELD_REAL, AT(sampling.temperature), .most = 1e6, .placeholder = "T",
     .help = "the same as --temperature"},
    {"--min-p", FIELD_REAL, AT(sampling.min_p), .most = 1, .placeholder = "P",
     .help = "draw no token that is less than P times as likely as the likeliest (default: the model's, else 0)"},
    {"--top-k", FIELD_INTEGER, AT(sampling.top_k), .least = -1, .most = 1e9, .placeholder = "K",
     .help = "draw from the K likeliest tokens (default: the model's, else 0, which is all)"},
    {"--top-p", FIELD_REAL, AT(sampling.top_p), .most = 1, .placeholder = "P",
     .help = "draw from the fewest tokens whose chances add up to P (default: the model's, else 1)"},
    {"--repeat-penalty", FIELD_REAL, AT(sampling.repetition_penalty), .least = 1e-6, .most = 1e6, .placeholder = "X",
     .help = "above 1, it weakens every token of the prompt and the reply (default: the model's, else 1)"},
    {"--presence-penalty", FIELD_REAL, AT(sampling.presence_penalty), .fallback = "0", .least = -2, .most = 2,
     .placeholder = "X", .help = "taken from the logit of each token of the reply so far"},
    {"--frequency-penalty", FIELD_REAL, AT(sampling.frequency_penalty), .fallback = "0", .least = -2, .most = 2,
     .placeholder = "X", .help = "the same, for every time that the token came"},
    {"--logit-bias", FIELD_TEXTS, AT(biases), .placeholder = "ID+X",
     .help = "add to a token's logit, or with ID-X take from it, up to 100; may be repeated"},
    {"--seed", FIELD_INTEGER, AT(sampling.seed), .fallback = "1", .most = 0x1p63, .placeholder = "N",
     .help = "of the sampling"},
    {"--ignore-eos", FIELD_BOOLEAN, AT(ignore_eos), .help = "go on past the end token"},
    GENERATION_OPTION(GenerateSettings),
    LAYOUT_OPTIONS(GenerateSettings),
    MEMORY_OPTIONS(GenerateSettings),
    {0},
};

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-generate",
        .usage = "MODEL --prompt TEXT [OPTION]...\n"
                 "       minx-generate CLASSIFIER --image FILE [OPTION]...",
        .summary = "Prints a model's continuation of a prompt, or an image's labels, alone or under mpirun. In exact "
                   "numerics every layout gives the same tokens.",
        .examples = "  minx-generate runs/demo --prompt 'ROMEO:' --temperature 0.8 --top-p 0.95\n"
                    "  minx-generate HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt 'What is rain?'\n"
                    "  minx-generate google/vit-base-patch16-224 --image cat.jpg\n"
                    "  mpirun -n 2 minx-generate runs/demo --ids 72,105 --tensor 2 --json\n",
        .options = options,
        .settings_size = sizeof(GenerateSettings),
        .computes = true,
        .run = generate,
    };
    return program_main(&program, argc, argv);
}
