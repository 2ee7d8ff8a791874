/* How images reach a model. Its encoder reads an image as an exhibit: a row of zeros for the class token, and then a
 * row for each patch. A classifier's sequence is one token, whose place the class row takes. In a language model a run
 * of image tokens gives way to the rows. */
#pragma once

#include "data/encoder_input.h"
#include "data/images/processor.h"
#include "data/tokenizers/tokenizer.h"

typedef struct {
    ImageProcessor processor;
    ImageSize patch_size;
    Range spliced_rows;  /* as in its encoder */
    int32_t image_token; /* that stands for an image; a classifier's only one */
    StringList labels;   /* of a classifier */
} Vision;

/* `vision` may be NULL. */
static inline bool vision_is_classifier(const Vision *vision)
{
    return vision && vision->labels.count;
}

/* Of an image that the processor has fitted. */
static inline int64_t vision_image_bytes(const Vision *vision)
{
    return image_values(vision->processor.model_size);
}

/* The class row and the patches. Pixels beyond the last whole patch are left out. */
int64_t vision_rows(const Vision *vision);
EncoderConfig vision_encoder_config(const Vision *vision);

/* From transformers' pixel_values of one image, or from its fitted pixels. The caller sets the place. */
EncoderInput vision_input_from_values(Pool *pool, const Vision *vision, const float *values);
EncoderInput vision_input_from_pixels(Pool *pool, const Vision *vision, const uint8_t *pixels);

int64_t vision_count_image_tokens(const Vision *vision, Tokens tokens);

/* Repeats each image token as often as an image has places. */
Tokens vision_expand_placeholders(Pool *pool, const Vision *vision, Tokens tokens);

/* In expanded tokens, the first place of the next image from `from` on, or their count. */
int64_t vision_next_placeholder(const Vision *vision, Tokens tokens, int64_t from);

/* Gives `count` exhibits the places of the expanded image tokens, of which there must be just enough. */
MUST_CHECK bool vision_assign_placeholders(const Vision *vision, Tokens tokens, EncoderInput *exhibits, int64_t count,
                                           Error *error);

/* A new object with all that decides an image's exhibit and its tokens. */
json_t *vision_identity(const Vision *vision);
