/* A forward hook may read or overwrite activations at a few points of a decoder, with no help from the family. It is
 * for inference only: nothing that it does is recorded for a backward pass. */
#pragma once

#include "core/tensor.h"

typedef struct Pass Pass;

typedef enum {
    HOOK_EMBEDDINGS,    /* [tokens, hidden], straight after the lookup */
    HOOK_ROUTER_LOGITS, /* [tokens, experts] in fp32, before a MoE layer takes its top-k */
    HOOK_LAYER_OUTPUT,  /* [tokens, hidden], the residual stream as it leaves a layer */
} HookPoint;

typedef struct {
    HookPoint point;
    Tensor values; /* the hook changes them in place */
    int64_t layer; /* the index among the decoder's layers */
    int64_t top_k; /* for router logits: the experts that each token will take */
} HookCall;

typedef struct ForwardHook ForwardHook;

struct ForwardHook {
    void (*call)(const ForwardHook *hook, Pass *pass, HookCall call);
};
