/* SentencePiece models, as in tokenizer.model and spiece.model. */
#pragma once

#include "data/tokenizers/pipeline.h"

/* Loads a serialized model into the builder, and sets the pipeline's vocabulary and trim. */
void sentencepiece_read(TokenizerReader *reader, Text model, const TokenizerConfig *config, PipelineBuilder *builder,
                        TokenizerPipeline *pipeline);

/* Implements tokenizer_find_split_point. Returns false if the steps end in any other kind of model. */
MUST_CHECK bool sentencepiece_find_split_point(const StepList *steps, Text text, int64_t min_offset, Range *before);
