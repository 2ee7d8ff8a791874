/* What a job needs besides for a model that reads images: its processor, room for images, and a classifier's labels. */
#pragma once

#include "models/training/config/job.h"

/* Sets the stage's encoder_length to whole images: by default as many as a sequence has places for. */
MUST_CHECK bool stage_fit_images(const Vision *vision, CurriculumStage *stage, Error *error);

/* That of the recipe's `tokenizer`, or else of the starting model, or else the family's default. */
MUST_CHECK bool job_open_processor(Pool *pool, Log *log, TrainJob *job, Error *error);

/* Once the data is loaded. A classifier keeps its labels if the data has no others, and else takes the data's. */
MUST_CHECK bool job_resolve_labels(Pool *pool, TrainJob *job, Error *error);

/* The job's model, without the classifier if the starting model has other labels. */
Model job_pretrained_part(Pool *pool, const TrainJob *job);
