/* The model loader puts a rank's weights on its device for inference. It picks the store that suits the plan:
 *
 *   numerics   source            store
 *   exact      a container       streaming, which offloads what the plan says, and perhaps nothing
 *   exact      any other         panels, in the dtypes of the files
 *   fast       a container       panels for int8 and FP8, and bf16 for the rest; the same with an adapter
 *   fast       any other         the trainer's resident store, in bf16 */
#pragma once

#include "models/inference/plan.h"

/* Whether weights can stay on the disk and be streamed. The plan then has an offload plan. */
bool model_loader_can_stream(const EngineConfig *config);

/* Collective. Verifies the plan's source, allocates the weights and reads them. They last as long as the pool, which
 * must be freed on every rank at once. */
MUST_CHECK bool model_loader_load(Pool *pool, const InferencePlan *plan, Weights **weights, Error *error);

/* Creates the store in `arena`, and reads nothing into it. */
Weights *model_loader_alloc(Pool *pool, const InferencePlan *plan, Arena *arena);

/* Returns how much of an arena that takes. */
int64_t model_loader_bytes(const InferencePlan *plan);
