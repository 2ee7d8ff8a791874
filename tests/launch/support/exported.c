#include "tests/launch/support/exported.h"

#include "data/tokenizers/tokenizer.h"
#include "models/weights/formats/tensor_file.h"

Matrix matrix_read(const char *path, const char *name)
{
    TensorFile file;
    ASSERT_OK(tensor_file_open(test_pool(), path, &file, test_error()));
    const StoredTensor *tensor = tensor_file_find(&file, name);
    cr_assert(tensor, "%s lacks %s", path, name);
    int64_t rows = stored_rows(tensor), columns = stored_columns(tensor);
    float *values = POOL_NEW(test_pool(), float, (rows * columns));
    ASSERT_OK(stored_read(tensor, (Range){0, rows}, (Range){0, columns}, values, test_error()));
    return (Matrix){values, rows, columns};
}

bool matrix_rows_equal(Matrix a, Matrix b, Range rows)
{
    cr_assert(a.columns == b.columns && range_end(rows) <= min_i64(a.rows, b.rows));
    int64_t first = rows.first * a.columns;
    return memcmp(a.values + first, b.values + first, (size_t)(rows.count * a.columns) * sizeof(float)) == 0;
}

void base_with_tokenizer_create(const char *family)
{
    Tokenizer bytes;
    ASSERT_OK(tokenizer_open(test_pool(), TOKENIZER_BYTES, &bytes, test_error()));
    shell_ok("rm -rf base && cp -r '" MODELS "/%s' base && chmod -R u+w base", family);
    text_put("base/tokenizer.json", bytes.files.items[0].text.bytes);
    text_put("base/tokenizer_config.json",
             "{\"tokenizer_class\": \"PreTrainedTokenizerFast\", \"eos_token\": \"<|endoftext|>\"}");
}
