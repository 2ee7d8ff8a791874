/* The files of a source for a model that reads images: which of them hold records, and the images that those name. */
#pragma once

#include "core/log.h"
#include "data/files/input_files.h"
#include "data/images/vision.h"
#include "data/records/columns.h"

/* Narrows `files`. Images that lie beside records are left for those to name. Without records, a classifier takes the
 * images and nothing else, as in an ImageFolder data set. */
MUST_CHECK bool image_files_select(Log *log, const Vision *vision, InputFiles *files, Error *error);

/* Lists the files, and then every one that their records may name as an image, in order. The images need not exist. */
MUST_CHECK bool image_files_list(Pool *pool, InputFiles files, const ColumnMapping *columns, InputFiles *all,
                                 Error *error);

/* Hashes the labels that images take from their folders' names. */
Digest image_files_label_digest(InputFiles files);
