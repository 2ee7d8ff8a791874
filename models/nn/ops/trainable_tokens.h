/* What trainable tokens add to the embedding lookup and to the LM head. Each function does nothing for a table that
 * has none. */
#pragma once

#include "models/nn/pass.h"

/* Overwrites those rows of a finished lookup, and accumulates their gradient. Both take this rank's own rows. */
void trainable_tokens_lookup(Pass *pass, Tensor out, Parameter table);
void trainable_tokens_lookup_backward(Pass *pass, Tensor d_out, Parameter table);

/* Overwrites their columns among this rank's logits. */
void trainable_tokens_logits(Pass *pass, Tensor logits, Tensor x, Parameter table);

/* The gradient of their logits, [tokens, ids]. Its tensors are absent for a table that has none. */
typedef struct {
    Parameter table;
    Tensor partial; /* all rows, with zeros for other ranks' ids */
    Tensor own;     /* this rank's own rows, once they are reduced */
} TokenLogitGradient;

/* `x` is the head's input. */
TokenLogitGradient token_logit_gradient_alloc(Pass *pass, Tensor x, Parameter table);

/* Moves their columns out of one chunk's `d_logits`, and leaves zeros there. */
void token_logit_gradient_take(Pass *pass, const TokenLogitGradient *gradient, Range chunk, Tensor d_logits);

/* Accumulates the gradient of their rows, and adds their term to `d_x`, which must be reduced already. */
void trainable_tokens_head_backward(Pass *pass, const TokenLogitGradient *gradient, Tensor d_x, Tensor x);
