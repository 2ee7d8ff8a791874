/* Pipeline schedules: 1F1B, and the interleaved schedule with virtual stages (both by Narayanan and others).
 *
 * A schedule is a table of what one rank does, in order. Neighbours that both sent first would deadlock on NCCL, so the
 * table also says which send and which receive go together. */
#pragma once

#include "parallel/axes/pipeline_parallel.h"

/* The forward or backward pass of one micro-batch through one of this rank's stages. */
typedef struct {
    bool present; /* false for no op at all */
    Direction direction;
    int virtual_stage; /* among this rank's */
    int64_t micro_batch;
    int64_t slot; /* the activation memory that it holds, from the receive of its input until its backward pass */
} ScheduleOp;

/* Runs one op, then starts one exchange that both sends that op's output and receives the input of a later op. */
typedef struct {
    ScheduleOp run, receive;
} ScheduleAction;

typedef struct {
    ScheduleAction *actions;
    int64_t count;
    int64_t slot_count; /* the most micro-batches in flight at once */
} PipelineSchedule;

/* Returns 1F1B for one virtual stage, and otherwise the interleaved schedule, which divides the pipeline bubble by the
 * number of virtual stages. That one needs the micro-batches to be a multiple of the pipeline ranks. With one pipeline
 * rank, 1F1B is plain gradient accumulation: forward and backward for each micro-batch in turn. */
PipelineSchedule pp_schedule_training(Pool *pool, const Mesh *mesh, int64_t micro_batches);

/* Returns a forward-only schedule that reuses the training schedule's slots. */
PipelineSchedule pp_schedule_evaluation(Pool *pool, const Mesh *mesh, int64_t micro_batches, int64_t slot_count);
