/* The seeds of a proof's inputs, and the summaries of its hidden states. The texts that are hashed into seeds are fixed
 * by the protocol. */
#include "models/inference/proofs/proof.h"

#include <string.h>

#include "models/inference/proofs/primitives.h"
#include "models/weights/stores/panel_store.h"

const char *const proof_scheme_names[] = {"prefill", "decode", NULL};

int64_t proof_layer_count(const Model *model)
{
    return model->encoder.mode == ENCODER_CROSS_ATTENTION ? 0 : model->decoder_layer_count;
}

ProofModel proof_model_of(const Model *model, const Node *config, const Codebook *codebook)
{
    /* A checkpoint in FP8 computes in bf16 unless it says otherwise. */
    StoredType default_type = node_get(config, "quantization_config") ? STORED_BF16 : STORED_F32;
    int64_t layers = proof_layer_count(model);
    return (ProofModel){
        .hidden_size = layers ? model->hidden_size : 0,
        .layers = layers,
        .input_dtype = stored_type_dtype(hf_config_dtype(config, default_type)),
        .codebook = codebook,
        .extension = proof_extension_create(layers),
    };
}

#define NONCE_SEED(proof, format, ...)                                                                  \
    SEED_OF("%s_%s_nonce_%lld_" format, (proof)->challenge->block_hash, (proof)->challenge->public_key, \
            (long long)(proof)->nonce, __VA_ARGS__)

/* The whole prompt is step 0. */
static int64_t proof_step_at(const Proof *proof, int64_t position)
{
    return max_i64(0, position + 1 - proof->challenge->seq_len);
}

/* From step 1 on, seeds depend on the previous step's point, so that the steps cannot be computed in parallel. */
static uint32_t proof_step_seed(const Proof *proof, int64_t step, StepSalt salt)
{
    int previous_point = proof->claimed_points ? proof->claimed_points[step - 1] : proof->matches[step - 1].point;
    return step_seed(proof->prompt_noise.seeds[0], step, previous_point, salt);
}

static void proof_seed_row(const SeededInput *input, int64_t position, SeededRow *row)
{
    const Proof *proof = (const Proof *)input;
    row->step = (int32_t)proof_step_at(proof, position);
    if (row->step == 0) {
        row->input = proof->prompt_noise;
        row->input.row = (int32_t)position;
        return;
    }
    row->input = (NoiseRow){
        .rows = 1,
        .parts = 1,
        .rounding = proof->prompt_noise.rounding,
        .seeds = {proof_step_seed(proof, row->step, SALT_INPUT)},
    };
}

/* Returns k_dim seeded entries of the hidden state, randomly rotated and of length 1; or NULL if it is not finite. */
static float *prefill_vector(Pool *pool, const Proof *proof, const float *hidden_state)
{
    int k_dim = (int)proof->challenge->k_dim;
    uint32_t seed = NONCE_SEED(proof, "pick_%d", k_dim);
    float *vector = hidden_state_sample(pool, hidden_state, proof->challenge->model->hidden_size, seed, k_dim);
    if (!vector)
        return NULL;
    for (int i = 0; i < k_dim - 1; i++)
        vector_reflect(vector, k_dim, NONCE_SEED(proof, "haar_hh_%d_%d", k_dim, i));
    return vector_normalize(vector, k_dim) ? vector : NULL;
}

static bool prefill_on_hidden_state(CustomInput *input, int64_t position, const float *hidden_state)
{
    Proof *proof = (Proof *)input;
    Pool pool = {0};
    const float *vector = prefill_vector(&pool, proof, hidden_state);
    bool is_finite = vector != NULL;
    if (is_finite)
        memcpy(proof->vectors, vector, (size_t)proof->challenge->k_dim * sizeof *vector);
    pool_free(&pool);
    return is_finite;
}

static void decode_step_record(Proof *proof, int64_t step, const float *vector)
{
    float scores[CODEBOOK_POINTS];
    int point = codebook_nearest(proof->challenge->model->codebook, vector, scores);
    int claimed_point = proof->claimed_points ? proof->claimed_points[step] : point;
    proof->matches[step] = (CodebookMatch){.point = (uint8_t)point, .margin = scores[point] - scores[claimed_point]};
    if (proof->vectors)
        memcpy(proof->vectors + step * CODEBOOK_WIDTH, vector, CODEBOOK_WIDTH * sizeof *vector);
}

static bool decode_on_hidden_state(CustomInput *input, int64_t position, const float *hidden_state)
{
    Proof *proof = (Proof *)input;
    int64_t step = proof_step_at(proof, position);
    uint32_t seed =
        step ? proof_step_seed(proof, step, SALT_PICK) : NONCE_SEED(proof, "pick_%d_decode0", CODEBOOK_WIDTH);
    Pool pool = {0};
    float *vector =
        hidden_state_sample(&pool, hidden_state, proof->challenge->model->hidden_size, seed, CODEBOOK_WIDTH);
    bool is_finite = vector && vector_normalize(vector, CODEBOOK_WIDTH);
    if (is_finite)
        decode_step_record(proof, step, vector);
    pool_free(&pool);
    return is_finite;
}

static const uint32_t *reflector_seeds_create(Pool *pool, const ProofChallenge *challenge, long long nonce)
{
    bool is_per_nonce = challenge->scheme == SCHEME_DECODE && challenge->per_nonce_reflection;
    uint32_t *seeds = POOL_NEW(pool, uint32_t, challenge->model->layers);
    for (int layer = 0; layer < challenge->model->layers; layer++)
        seeds[layer] = is_per_nonce ? SEED_OF("%s_nonce%lld_layer_%d_householder", challenge->block_hash, nonce, layer)
                                    : SEED_OF("%s_layer_%d_householder", challenge->block_hash, layer);
    return seeds;
}

static const uint32_t *route_seeds_create(Pool *pool, const ProofChallenge *challenge, long long nonce)
{
    uint32_t *seeds = POOL_NEW(pool, uint32_t, challenge->model->layers);
    for (int layer = 0; layer < challenge->model->layers; layer++)
        seeds[layer] = SEED_OF("%s_n%lld_route_layer_%d", challenge->block_hash, nonce, layer);
    return seeds;
}

static SeededInput seeded_input_create(Pool *pool, const ProofChallenge *challenge, int64_t nonce)
{
    bool is_decode = challenge->scheme == SCHEME_DECODE;
    return (SeededInput){
        .base.first_output_position = challenge->seq_len - 1,
        .base.on_hidden_state = is_decode ? decode_on_hidden_state : prefill_on_hidden_state,
        .reflector_seeds = reflector_seeds_create(pool, challenge, nonce),
        .route_seeds = is_decode ? route_seeds_create(pool, challenge, nonce) : NULL,
        .seed_row = proof_seed_row,
    };
}

static NoiseRow prompt_noise_create(const ProofChallenge *challenge, long long nonce)
{
    bool uses_all_seeds = challenge->stronger_rng && challenge->scheme == SCHEME_PREFILL;
    NoiseRow noise = {
        .rows = (int32_t)challenge->seq_len,
        .parts = uses_all_seeds ? NOISE_PARTS : 1,
        .rounding = (int32_t)challenge->model->input_dtype,
    };
    Seeds seeds = seeds_of("%s_%s_nonce%lld", challenge->block_hash, challenge->public_key, nonce);
    memcpy(noise.seeds, seeds.words, sizeof seeds.words);
    return noise;
}

int64_t proof_bytes(const ProofChallenge *challenge)
{
    enum { POOL_OVERHEAD = 256 };
    int64_t steps = challenge->max_tokens + 1;
    int64_t seeds = 2 * challenge->model->layers;
    int64_t floats = challenge->k_dim + (challenge->debug ? steps * CODEBOOK_WIDTH : 0);
    return POOL_OVERHEAD + (int64_t)sizeof(Proof) + seeds * (int64_t)sizeof(uint32_t) +
           steps * (int64_t)sizeof(CodebookMatch) + floats * (int64_t)sizeof(float);
}

Proof *proof_create(Pool *pool, const ProofChallenge *challenge, int64_t nonce, const uint8_t *claimed_points)
{
    int64_t steps = challenge->max_tokens + 1;
    int64_t known_steps = claimed_points ? challenge->max_tokens : 0; /* they become part of the prompt */
    Proof *proof = POOL_NEW(pool, Proof, 1);
    *proof = (Proof){
        .input = seeded_input_create(pool, challenge, nonce),
        .challenge = challenge,
        .nonce = nonce,
        .prompt_noise = prompt_noise_create(challenge, nonce),
        .claimed_points = claimed_points,
        .matches = POOL_NEW(pool, CodebookMatch, steps),
    };
    proof->request = (EngineRequest){
        .prompt.count = challenge->seq_len + known_steps,
        .max_tokens = steps - known_steps,
        .priority = PRIORITY_BACKGROUND,
        .custom_input = &proof->input.base,
    };
    int64_t debug_floats = steps * CODEBOOK_WIDTH;
    if (challenge->scheme == SCHEME_PREFILL)
        proof->vectors = POOL_NEW(pool, float, challenge->k_dim);
    else if (challenge->debug)
        proof->vectors = POOL_NEW(pool, float, debug_floats);
    return proof;
}
