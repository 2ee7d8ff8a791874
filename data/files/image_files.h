/* The files of a source for a model that reads images: which of them are records, and the images that those name. */
#pragma once

#include "core/log.h"
#include "data/files/input_files.h"
#include "data/images/vision.h"
#include "data/records/columns.h"

/* Images beside records are what those name, and no records themselves. Without records, a classifier takes
 * the images and nothing else. */
MUST_CHECK bool image_files_select(Log *log, const Vision *vision, InputFiles *files, Error *error);

/* The files, and then every one that their records may name as an image, in order. Those need not exist. */
MUST_CHECK bool image_files_list(Pool *pool, InputFiles files, const ColumnMapping *columns, InputFiles *all,
                                 Error *error);

/* Of the labels that images take from their folders. */
Digest image_files_label_digest(InputFiles files);
