#include "models/inference/proofs/proof.h"

#include <string.h>

#include "models/inference/proofs/hook.h"
#include "models/inference/proofs/primitives.h"
#include "models/weights/stores/panel_store.h"

const char *const proof_scheme_names[] = {"prefill", "decode", NULL};

/* A checkpoint in FP8 computes in bf16 unless it says otherwise. */
ProofModel proof_model_of(const Model *model, const Node *config, const Codebook *codebook)
{
    StoredType type = hf_config_dtype(config, node_get(config, "quantization_config") ? STORED_BF16 : STORED_F32);
    return (ProofModel){.hidden_size = proof_layer_count(model) ? model->hidden_size : 0,
                        .layers = proof_layer_count(model),
                        .input_dtype = stored_type_dtype(type),
                        .codebook = codebook};
}

#define NONCE_SEED(proof, format, ...)                                                                  \
    SEED_OF("%s_%s_nonce_%lld_" format, (proof)->challenge->block_hash, (proof)->challenge->public_key, \
            (long long)(proof)->nonce, __VA_ARGS__)

static int64_t step_at(const Proof *proof, int64_t position)
{
    return max_i64(0, position + 1 - proof->challenge->seq_len);
}

static uint32_t seed_of_step(const Proof *proof, int64_t step, StepSalt salt)
{
    int previous = proof->claimed_points ? proof->claimed_points[step - 1] : proof->matches[step - 1].point;
    return step_seed(proof->prompt_noise.seeds[0], step, previous, salt);
}

static void proof_cue(const Helm *helm, int64_t position, SeededRow *steer)
{
    const Proof *proof = (const Proof *)helm;
    steer->step = (int32_t)step_at(proof, position);
    steer->input = proof->prompt_noise;
    steer->input.row = (int32_t)position;
    if (steer->step)
        steer->input = (NoiseRow){.rows = 1,
                                  .parts = 1,
                                  .rounding = proof->prompt_noise.rounding,
                                  .seeds = {seed_of_step(proof, steer->step, SALT_INPUT)}};
}

static bool vector_read(Helm *helm, int64_t position, const float *state)
{
    Proof *proof = (Proof *)helm;
    Pool pool = {0};
    int count = (int)proof->challenge->k_dim;
    float *x = hidden_state_sample(&pool, state, proof->challenge->model->hidden_size,
                                   NONCE_SEED(proof, "pick_%d", count), count);
    for (int j = 0; x && j < count - 1; j++)
        vector_reflect(x, count, NONCE_SEED(proof, "haar_hh_%d_%d", count, j));
    bool finite = x && vector_normalize(x, count);
    if (finite)
        memcpy(proof->vectors, x, (size_t)count * sizeof *x);
    pool_free(&pool);
    return finite;
}

static bool step_read(Helm *helm, int64_t position, const float *state)
{
    Proof *proof = (Proof *)helm;
    const ProofModel *prover = proof->challenge->model;
    Pool pool = {0};
    int64_t step = step_at(proof, position);
    uint32_t seed = step ? seed_of_step(proof, step, SALT_PICK) : NONCE_SEED(proof, "pick_%d_decode0", CODEBOOK_WIDTH);
    float *x = hidden_state_sample(&pool, state, prover->hidden_size, seed, CODEBOOK_WIDTH);
    bool finite = x && vector_normalize(x, CODEBOOK_WIDTH);
    if (finite) {
        float scores[CODEBOOK_POINTS];
        int point = codebook_nearest(prover->codebook, x, scores);
        proof->matches[step] = (CodebookMatch){
            (uint8_t)point, scores[point] - scores[proof->claimed_points ? proof->claimed_points[step] : point]};
    }
    if (finite && proof->vectors)
        memcpy(proof->vectors + step * CODEBOOK_WIDTH, x, CODEBOOK_WIDTH * sizeof *x);
    pool_free(&pool);
    return finite;
}

static Helm helm_create(Pool *pool, const ProofChallenge *challenge, long long nonce)
{
    const char *hash = challenge->block_hash;
    bool decodes = challenge->scheme == SCHEME_DECODE;
    uint32_t *mirrors = POOL_NEW(pool, uint32_t, challenge->model->layers);
    uint32_t *routes = decodes ? POOL_NEW(pool, uint32_t, challenge->model->layers) : NULL;
    for (int i = 0; i < challenge->model->layers; i++) {
        mirrors[i] = decodes && challenge->per_nonce_reflection
                         ? SEED_OF("%s_nonce%lld_layer_%d_householder", hash, nonce, i)
                         : SEED_OF("%s_layer_%d_householder", hash, i);
        if (routes)
            routes[i] = SEED_OF("%s_n%lld_route_layer_%d", hash, nonce, i);
    }
    return (Helm){.mirror_seeds = mirrors,
                  .route_seeds = routes,
                  .first_read = challenge->seq_len - 1,
                  .cue = proof_cue,
                  .read = decodes ? step_read : vector_read};
}

int64_t proof_bytes(const ProofChallenge *challenge)
{
    enum { POOL_OVERHEAD = 256 };
    int64_t steps = challenge->max_tokens + 1;
    int64_t values = challenge->k_dim + (challenge->debug ? steps * CODEBOOK_WIDTH : 0);
    return POOL_OVERHEAD + (int64_t)sizeof(Proof) + challenge->model->layers * 2 * (int64_t)sizeof(uint32_t) +
           steps * (int64_t)sizeof(CodebookMatch) + values * (int64_t)sizeof(float);
}

Proof *proof_create(Pool *pool, const ProofChallenge *challenge, int64_t nonce, const uint8_t *claimed)
{
    bool decodes = challenge->scheme == SCHEME_DECODE;
    int64_t steps = challenge->max_tokens + 1;
    int64_t known = claimed ? challenge->max_tokens : 0;
    Proof *proof = POOL_NEW(pool, Proof, 1);
    *proof = (Proof){
        .helm = helm_create(pool, challenge, nonce),
        .request = {.prompt = {.count = challenge->seq_len + known}, .max_tokens = steps - known, .helm = &proof->helm},
        .challenge = challenge,
        .nonce = nonce,
        .prompt_noise = {.rows = (int32_t)challenge->seq_len,
                         .parts = challenge->stronger_rng && !decodes ? NOISE_PARTS : 1,
                         .rounding = (int32_t)challenge->model->input_dtype},
        .claimed_points = claimed,
        .matches = POOL_NEW(pool, CodebookMatch, steps),
    };
    Seeds seeds = seeds_of("%s_%s_nonce%lld", challenge->block_hash, challenge->public_key, (long long)nonce);
    memcpy(proof->prompt_noise.seeds, seeds.words, sizeof seeds.words);
    if (!decodes || challenge->debug)
        proof->vectors = POOL_NEW(pool, float, decodes ? steps *CODEBOOK_WIDTH : challenge->k_dim);
    return proof;
}
