/* A pipeline schedule is a table: what one rank does, in order. Neighbours that both sent first would deadlock on a
 * link, so the table also says which send and which receive go together. */
#pragma once

#include "parallel/axes/pipeline_parallel.h"

/* One micro-batch's pass over one of this rank's stages. */
typedef struct {
    bool present;
    Direction direction;
    int virtual_stage;
    int64_t micro_batch;
    int64_t slot; /* the memory that it holds, from the receive for its forward pass until its backward pass */
} ScheduleOp;

/* Runs a turn, then starts one exchange that sends its result and receives the input of a later turn. */
typedef struct {
    ScheduleOp run, receive;
} ScheduleAction;

typedef struct {
    ScheduleAction *actions;
    int64_t count;
    int64_t slot_count;
} PipelineSchedule;

/* With one lap it is 1F1B, and with several the interleaved schedule (both by Narayanan and others), which idles for as
 * many times less. That needs the micro-batches to be a multiple of the ranks. */
PipelineSchedule pp_schedule_training(Pool *pool, const Mesh *mesh, int64_t micro_batches);

/* Forward only, in the flights of the training schedule. */
PipelineSchedule pp_schedule_evaluation(Pool *pool, const Mesh *mesh, int64_t micro_batches, int64_t flights);
