#include "launch/serve/serve.h"

#define AT(member) offsetof(ServeSettings, member)

static const Field options[] = {
    MODEL_ARGUMENT(ServeSettings),
    {"--host", FIELD_TEXT, AT(host), .fallback = "127.0.0.1", .placeholder = "HOST",
     .help = "the address to listen on; 0.0.0.0 lets other hosts in"},
    {"--port", FIELD_INTEGER, AT(port), .fallback = "8000", .most = 65535, .placeholder = "N",
     .help = "the port; 0 picks a free one"},
    {"--api-key", FIELD_TEXT, AT(api_key), .placeholder = "KEY",
     .help = "the bearer token that clients must send (default: " KEY_VARIABLE ", else none)"},
    {"--served-model-name", FIELD_TEXT, AT(name), .placeholder = "NAME",
     .help = "what requests call the model (default: MODEL)"},
    {"--max-context", FIELD_AUTO, AT(limits.context), .least = 1, .most = 0x1p30, .placeholder = "N",
     .help = "the most tokens of a prompt and its reply (default: the model's)"},
    {"--max-sequences", FIELD_AUTO, AT(limits.sequences), .least = 1, .most = 1e5, .placeholder = "N",
     .help = "sequences that run at once (default: by the device)"},
    {"--max-queue", FIELD_INTEGER, AT(queue), .fallback = "1024", .most = 1e6, .placeholder = "N",
     .help = "further sequences that may wait"},
    {"--cache-tokens", FIELD_AUTO, AT(limits.cache_tokens), .least = 1, .most = 0x1p30, .placeholder = "N",
     .help = "tokens that the cache of keys and values holds (default: by the free memory)"},
    {"--pass-tokens", FIELD_AUTO, AT(limits.pass_tokens), .least = 1, .most = 1e6, .placeholder = "N",
     .help = "the most tokens in one pass of the model (default: by the device)"},
    {"--client-timeout", FIELD_REAL, AT(client_timeout), .fallback = "60", .least = 0.1, .most = 1e6,
     .placeholder = "SECONDS", .help = "how long a client may take to send a request, or may read nothing"},
    LAYOUT_OPTIONS(ServeSettings),
    MEMORY_OPTIONS(ServeSettings),
    {0},
};

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-serve",
        .usage = "MODEL [OPTION]...",
        .summary =
            "Serves a model behind the OpenAI API, alone or under mpirun. In exact numerics an answer depends on "
            "neither load nor layout.",
        .examples = "  minx-serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
                    "  " KEY_VARIABLE "=secret minx-serve runs/demo --host 0.0.0.0 --served-model-name demo\n"
                    "  mpirun -n 4 minx-serve runs/demo --tensor 2 --pipeline 2\n",
        .options = options,
        .settings_size = sizeof(ServeSettings),
        .computes = true,
        .run = serve,
    };
    return program_main(&program, argc, argv);
}
