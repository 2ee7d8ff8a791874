/* Builds the tables of seeds for a batch on the host, and applies them on the device in a forward hook. */
#include "models/inference/proofs/extension.h"

#include <string.h>

#include "models/nn/pass.h"

static bool reflectors_have_seeds(const NoiseRow *reflectors, const uint32_t *seeds, int64_t layers)
{
    for (int64_t layer = 0; layer < layers; layer++)
        if (reflectors[layer].seeds[0] != seeds[layer])
            return false;
    return true;
}

/* Returns the index of the set of reflectors with these seeds, and appends it if it is new. */
static int32_t reflectors_find_or_add(ExtensionTables tables, const uint32_t *seeds, int64_t layers)
{
    NoiseRow *sets = tables.data[PROOF_TABLE_REFLECTORS];
    for (int32_t set = 0; set < tables.rows[PROOF_TABLE_REFLECTORS]; set++)
        if (reflectors_have_seeds(sets + set * layers, seeds, layers))
            return set;
    int32_t set = tables.rows[PROOF_TABLE_REFLECTORS]++;
    for (int64_t layer = 0; layer < layers; layer++)
        sets[set * layers + layer] = (NoiseRow){
            .out_row = set,
            .rows = 1,
            .parts = 1,
            .rounding = DTYPE_F32,
            .seeds = {seeds[layer]},
        };
    return set;
}

static int32_t routes_add(ExtensionTables tables, const uint32_t *seeds, int64_t layers)
{
    uint32_t *routes = tables.data[PROOF_TABLE_ROUTES];
    int32_t route = tables.rows[PROOF_TABLE_ROUTES]++;
    memcpy(routes + route * layers, seeds, (size_t)layers * sizeof *seeds);
    return route;
}

static void proof_add_chunk(const EngineExtension *extension, ExtensionTables tables, const CustomInput *custom_input,
                            Range positions, int32_t first_row)
{
    const SeededInput *input = (const SeededInput *)custom_input;
    int64_t layers = extension->tables[PROOF_TABLE_ROUTES].columns;
    int32_t reflector = reflectors_find_or_add(tables, input->reflector_seeds, layers);
    int32_t route = input->route_seeds ? routes_add(tables, input->route_seeds, layers) : NO_ROUTE;
    SeededRow *rows = tables.data[PROOF_TABLE_ROWS];
    for (int32_t i = 0; i < positions.count; i++) {
        SeededRow *row = &rows[tables.rows[PROOF_TABLE_ROWS]++];
        *row = (SeededRow){.reflector = reflector, .route = route};
        input->seed_row(input, positions.first + i, row);
        row->input.out_row = first_row + i;
    }
}

static void embeddings_replace(const Tensor *tables, Pass *pass, HookCall call)
{
    kernel_noise(pass->backend, &(NoiseArgs){.out = call.values, .noise_rows = tables[PROOF_TABLE_ROWS]});
}

static void routing_force(const Tensor *tables, Pass *pass, HookCall call)
{
    if (!tables[PROOF_TABLE_ROUTES].rows)
        return;
    ForcedRoutingArgs args = {
        .logits = call.values,
        .seeded_rows = tables[PROOF_TABLE_ROWS],
        .seeds = tensor_slice_columns(tables[PROOF_TABLE_ROUTES], (Range){call.layer, 1}),
        .top_k = call.top_k,
    };
    kernel_forced_routing(pass->backend, &args);
}

static void layer_output_reflect(const Tensor *tables, Pass *pass, HookCall call)
{
    Range layer_columns = {call.layer * NOISE_ROW_WORDS, NOISE_ROW_WORDS};
    Tensor seeds = tensor_slice_columns(tables[PROOF_TABLE_REFLECTORS], layer_columns);
    Tensor reflectors = pass_alloc_f32(pass, seeds, call.values.columns); /* [sets, hidden] */
    kernel_noise(pass->backend, &(NoiseArgs){.out = reflectors, .noise_rows = seeds});
    kernel_reflect(pass->backend,
                   &(ReflectArgs){.x = call.values, .seeded_rows = tables[PROOF_TABLE_ROWS], .reflectors = reflectors});
}

static void proof_hook_call(const ForwardHook *hook, Pass *pass, HookCall call)
{
    const Tensor *tables = ((const ExtensionHook *)hook)->tables;
    switch (call.point) {
    case HOOK_EMBEDDINGS:
        embeddings_replace(tables, pass, call);
        break;
    case HOOK_ROUTER_LOGITS:
        routing_force(tables, pass, call);
        break;
    case HOOK_LAYER_OUTPUT:
        layer_output_reflect(tables, pass, call);
        break;
    }
}

EngineExtension proof_extension_create(int64_t layers)
{
    return (EngineExtension){
        .tables[PROOF_TABLE_ROWS] = {.has_row_per_token = true, .columns = SEEDED_ROW_WORDS},
        .tables[PROOF_TABLE_REFLECTORS] = {.columns = layers * NOISE_ROW_WORDS},
        .tables[PROOF_TABLE_ROUTES] = {.columns = layers},
        .host_bytes_per_token = sizeof(SeededRow),
        /* A route's seed takes less than a reflector's NoiseRow. */
        .host_bytes_per_sequence = layers * 2 * (int64_t)sizeof(NoiseRow),
        .add_chunk = proof_add_chunk,
        .hook = {proof_hook_call},
    };
}
