/* The command line of minx-serve. */
#include "core/memory/meter.h"
#include "launch/serve/serve.h"

#define AT(member) offsetof(ServeSettings, member)

static const Field options[] = {
    MODEL_ARGUMENT(ServeSettings),
    {FIELD("--host", FIELD_STRING, AT(host)), .default_value = "127.0.0.1", .metavar = "HOST",
     .help = "the address to listen on; 0.0.0.0 lets other hosts in"},
    {FIELD("--port", FIELD_INTEGER, AT(port)), .default_value = "8000", .max = 65535, .metavar = "N",
     .help = "the port; 0 picks a free one"},
    {FIELD("--api-key", FIELD_STRING, AT(access.key)), .metavar = "KEY",
     .help = "the bearer token that clients must send (default: " API_KEY_VARIABLE ", else none)"},
    {FIELD("--require-api-key", FIELD_BOOLEAN, AT(access.requires_key)), .help = "do not start without a key"},
    {FIELD("--allowed-origins", FIELD_STRING, AT(access.origins)), .metavar = "LIST",
     .help = "the origins of web pages that may call the server, with commas between, or * (default: none)"},
    {FIELD("--allowed-hosts", FIELD_STRING, AT(access.hosts)), .metavar = "LIST",
     .help = "public DNS names under which a server without a key answers, or * (default: none)"},
    {FIELD("--served-model-name", FIELD_STRING, AT(served_model_name)), .metavar = "NAME",
     .help = "what requests call the model (default: MODEL)"},
    {FIELD("--max-context", FIELD_AUTO, AT(engine.max_model_len)), .min = 1, .max = 0x1p30, .metavar = "N",
     .help = "the context length: prompt and output tokens together (default: the model's)"},
    {FIELD("--max-sequences", FIELD_AUTO, AT(engine.max_num_seqs)), .min = 1, .max = 1e5, .metavar = "N",
     .help = "the most sequences in a batch (default: by the device)"},
    {FIELD("--max-queue", FIELD_INTEGER, AT(max_queue)), .default_value = "1024", .max = 1e6, .metavar = "N",
     .help = "further sequences that may wait in the queue"},
    {FIELD("--cache-tokens", FIELD_AUTO, AT(engine.kv_cache_tokens)), .min = 1, .max = 0x1p30, .metavar = "N",
     .help = "the size of the KV cache, in tokens (default: by the free memory)"},
    {FIELD("--pass-tokens", FIELD_AUTO, AT(engine.max_num_batched_tokens)), .min = 1, .max = 1e6, .metavar = "N",
     .help = "the most batched tokens in one engine step, which chunks prefills (default: by the device)"},
    {FIELD("--request-memory", FIELD_SIZE, AT(request_memory)), .metavar = "SIZE",
     .help = "memory for all connections, requests and responses (default: 1GiB, as far as memory allows)"},
    {FIELD("--client-timeout", FIELD_REAL, AT(client_timeout)), .default_value = "60", .min = 0.1, .max = 1e6,
     .metavar = "SECONDS", .help = "how long a client may take to send a request, or may read nothing"},
    {FIELD("--poc", FIELD_BOOLEAN, AT(proofs.enabled)),
     .help = "prove compute beside inference, under /api/v1/pow; numerics then default to exact"},
    {FIELD("--poc-callback", FIELD_STRING_LIST, AT(proofs.callback_prefixes)), .metavar = "URL",
     .help = "a prefix of the URLs that callbacks may go to; may be repeated (default: none)"},
    {FIELD("--poc-callback-seconds", FIELD_REAL, AT(proofs.callback_seconds)), .min = 0.01, .max = 3600,
     .metavar = "SECONDS", .help = "the time between a round's callbacks (default 5)"},
    {FIELD("--poc-inference-share", FIELD_REAL, AT(proofs.inference_share)), .min = 0.05, .max = 0.95,
     .metavar = "SHARE", .help = "the share of the engine's time that proofs leave to waiting inference (default 0.5)"},
    {FIELD("--poc-exclusive", FIELD_BOOLEAN, AT(proofs.exclusive)),
     .help = "one round at a time, which ends and refuses inference, as on Gonka's own nodes"},
    {FIELD("--poc-codebook", FIELD_STRING, AT(proofs.codebook)), .metavar = "FILE",
     .help = "the network's sphere_codebook.pt (default: built from its recipe)"},
    GENERATION_CONFIG_OPTION(ServeSettings),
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
            "Serves a model behind the OpenAI API, alone or under mpirun.\n"
            "In exact numerics the output is deterministic and batch-invariant: it depends on neither load nor layout.",
        .examples = "  minx-serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
                    "  " API_KEY_VARIABLE "=secret minx-serve runs/demo --host 0.0.0.0 --served-model-name demo\n"
                    "  mpirun -n 4 minx-serve runs/demo --tensor 2 --pipeline 2\n",
        .options = options,
        .settings_size = sizeof(ServeSettings),
        .needs_device = true,
        .run = serve,
    };
    meter_install();
    return program_main(&program, argc, argv);
}
