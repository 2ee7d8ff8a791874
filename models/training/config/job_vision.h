/* What a job also needs for a model that reads images: its image processor, the images in each sequence, and a
 * classifier's labels. */
#pragma once

#include "models/training/config/job.h"

/* Rounds the stage's `encoder_length` down to whole images. By default it is as many images as a sequence can have
 * placeholder tokens for. */
MUST_CHECK bool stage_fit_images(const Vision *vision, CurriculumStage *stage, Error *error);

/* Loads the image processor that comes with the recipe's `tokenizer`, or else the pretrained model's, or else the
 * family's default. */
MUST_CHECK bool job_open_processor(Pool *pool, Log *log, TrainJob *job, Error *error);

/* Call this once the data is loaded. A classifier keeps its labels if the data has no others, and otherwise takes the
 * data's. */
MUST_CHECK bool job_resolve_labels(Pool *pool, TrainJob *job, Error *error);

/* Returns the job's model, without the classifier's head if the pretrained model has other labels. */
Model job_pretrained_part(Pool *pool, const TrainJob *job);
