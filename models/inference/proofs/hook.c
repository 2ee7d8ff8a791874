#include "models/inference/proofs/hook.h"

int64_t proof_layer_count(const Model *model)
{
    return model->encoder.mode == ENCODER_CROSS_ATTENTION ? 0 : model->decoder_layer_count;
}

static void layer_output_reflect(const ProofHook *proof, Pass *pass, HookCall call)
{
    Tensor seeds = tensor_slice_columns(proof->reflectors, (Range){call.layer * NOISE_ROW_WORDS, NOISE_ROW_WORDS});
    Tensor reflectors = pass_alloc_f32(pass, seeds, call.values.columns);
    kernel_noise(pass->backend, &(NoiseArgs){reflectors, seeds});
    kernel_reflect(pass->backend, &(ReflectArgs){call.values, proof->seeded_rows, reflectors});
}

static void proof_hook_call(const ForwardHook *hook, Pass *pass, HookCall call)
{
    const ProofHook *proof = (const ProofHook *)hook;
    if (call.point == HOOK_EMBEDDINGS)
        kernel_noise(pass->backend, &(NoiseArgs){call.values, proof->seeded_rows});
    else if (call.point == HOOK_LAYER_OUTPUT)
        layer_output_reflect(proof, pass, call);
    else if (proof->routes.rows)
        kernel_forced_routing(pass->backend, &(ForcedRoutingArgs){
                                                 .logits = call.values,
                                                 .seeded_rows = proof->seeded_rows,
                                                 .seeds = tensor_slice_columns(proof->routes, (Range){call.layer, 1}),
                                                 .top_k = call.top_k,
                                             });
}

ProofHook proof_hook_upload(Backend *backend, Arena *arena, const HelmTables *tables, HelmCounts counts, int64_t layers)
{
    ProofHook proof = {.hook = {proof_hook_call}};
    proof.seeded_rows = inputs_upload_indices(backend, arena, tables->steers, counts.steers, SEEDED_ROW_WORDS);
    proof.reflectors = inputs_upload_indices(backend, arena, tables->mirrors, counts.mirrors, layers * NOISE_ROW_WORDS);
    proof.routes = inputs_upload_indices(backend, arena, tables->routes, counts.routes, layers);
    return proof;
}
