/* How images reach a vision model. An image's encoder input is a row of zeros for the class token, and then a row for
 * each patch. A classifier's sequence is one placeholder token, which the class row replaces. In a language model the
 * rows replace a run of placeholders, which are copies of the image token. */
#pragma once

#include "data/encoder_input.h"
#include "data/images/processor.h"
#include "data/tokenizers/tokenizer.h"

typedef struct {
    ImageProcessor processor;
    ImageSize patch_size;
    Range spliced_rows;  /* as in EncoderConfig */
    int32_t image_token; /* the placeholder; a classifier's only token */
    StringList labels;   /* a classifier's id2label; otherwise empty */
} Vision;

/* `vision` may be NULL. */
static inline bool vision_is_classifier(const Vision *vision)
{
    return vision && vision->labels.count;
}

/* The size of an image that the processor has resized and cropped. */
static inline int64_t vision_image_bytes(const Vision *vision)
{
    return image_values(vision->processor.model_size);
}

/* Counts an image's rows: the class row and the patches. Pixels beyond the last whole patch are left out. */
int64_t vision_rows(const Vision *vision);
EncoderConfig vision_encoder_config(const Vision *vision);

/* These split one image into patches, from transformers' pixel_values or from its resized pixels. The caller sets the
 * placeholder offset. */
EncoderInput vision_input_from_values(Pool *pool, const Vision *vision, const float *values);
EncoderInput vision_input_from_pixels(Pool *pool, const Vision *vision, const uint8_t *pixels);

int64_t vision_count_image_tokens(const Vision *vision, Tokens tokens);

/* Repeats each image token once for each of an image's spliced rows. */
Tokens vision_expand_placeholders(Pool *pool, const Vision *vision, Tokens tokens);

/* In expanded tokens, returns the first placeholder from `from` on, or the count of tokens. */
int64_t vision_next_placeholder(const Vision *vision, Tokens tokens, int64_t from);

/* Sets the placeholder offsets of `count` inputs from expanded tokens, which must have just enough placeholders. */
MUST_CHECK bool vision_assign_placeholders(const Vision *vision, Tokens tokens, EncoderInput *inputs, int64_t count,
                                           Error *error);

/* Returns a new object with all that decides an image's encoder input and its tokens. */
json_t *vision_identity(const Vision *vision);
