#include "core/meter.h"
#include "launch/serve/serve.h"

#define AT(member) offsetof(ServeSettings, member)

static const Field options[] = {
    MODEL_ARGUMENT(ServeSettings),
    {"--host", FIELD_TEXT, AT(host), .fallback = "127.0.0.1", .placeholder = "HOST",
     .help = "the address to listen on; 0.0.0.0 lets other hosts in"},
    {"--port", FIELD_INTEGER, AT(port), .fallback = "8000", .most = 65535, .placeholder = "N",
     .help = "the port; 0 picks a free one"},
    {"--api-key", FIELD_TEXT, AT(access.key), .placeholder = "KEY",
     .help = "the bearer token that clients must send (default: " KEY_VARIABLE ", else none)"},
    {"--require-api-key", FIELD_BOOLEAN, AT(access.requires_key), .help = "do not start without a key"},
    {"--allowed-origins", FIELD_TEXT, AT(access.origins), .placeholder = "LIST",
     .help = "the origins of web pages that may call the server, with commas between, or * (default: none)"},
    {"--allowed-hosts", FIELD_TEXT, AT(access.hosts), .placeholder = "LIST",
     .help = "public DNS names under which a server without a key answers, or * (default: none)"},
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
    {"--request-memory", FIELD_SIZE, AT(request_memory), .placeholder = "SIZE",
     .help = "for all connections, requests and answers together (default: 1GiB, as far as memory allows)"},
    {"--client-timeout", FIELD_REAL, AT(client_timeout), .fallback = "60", .least = 0.1, .most = 1e6,
     .placeholder = "SECONDS", .help = "how long a client may take to send a request, or may read nothing"},
    {"--poc", FIELD_BOOLEAN, AT(proofs.enabled),
     .help = "prove compute beside inference, under /api/v1/pow; numerics then default to exact"},
    {"--poc-callback", FIELD_TEXTS, AT(proofs.callbacks), .placeholder = "URL",
     .help = "a prefix of the URLs that callbacks may go to; may be repeated (default: none)"},
    {"--poc-callback-seconds", FIELD_REAL, AT(proofs.callback_seconds), .least = 0.01, .most = 3600,
     .placeholder = "SECONDS", .help = "between a round's callbacks (default 5)"},
    {"--poc-inference-share", FIELD_REAL, AT(proofs.inference_share), .least = 0.05, .most = 0.95,
     .placeholder = "SHARE",
     .help = "of the engine's time that proofs leave to inference while it has work (default 0.5)"},
    {"--poc-exclusive", FIELD_BOOLEAN, AT(proofs.exclusive),
     .help = "one round at a time, which ends and refuses inference, as on Gonka's own nodes"},
    {"--poc-codebook", FIELD_TEXT, AT(proofs.codebook), .placeholder = "FILE",
     .help = "the network's sphere_codebook.pt (default: built from its recipe)"},
    GENERATION_OPTION(ServeSettings),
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
    meter_install();
    return program_main(&program, argc, argv);
}
