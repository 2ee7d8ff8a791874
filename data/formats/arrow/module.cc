/* Reads Parquet and Arrow files with Apache Arrow, a batch of rows at a time, and writes each row as JSON. */
#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/version.h"
#include "data/formats/arrow/module.h"

using arrow::Array;
using arrow::Status;
using arrow::Type;
using namespace std::string_view_literals;

namespace
{

constexpr int64_t BATCH_BYTES = MIB;
constexpr int64_t BATCH_MAX_ROWS = 256; /* the sizes in a Parquet footer count a repeated value only once */
constexpr int64_t COLUMN_BUFFER_BYTES = 64 * KIB;

template <typename Kind> const Kind &as(const Array &array)
{
    return static_cast<const Kind &>(array);
}

struct JsonWriter {
    JsonOutput output;

    void put(std::string_view text, JsonPart kind = PART_JSON) const
    {
        output.put(output.context, kind, text.data(), static_cast<int64_t>(text.size()));
    }

    /* A whole real keeps its point, and one that JSON cannot hold is missing. */
    template <typename Kind> void number(const Array &array, int64_t at) const
    {
        auto value = as<Kind>(array).Value(at);
        char digits[32];
        std::string_view text(digits, std::to_chars(digits, digits + sizeof digits, value).ptr);
        bool is_finite = std::isfinite(static_cast<double>(value));
        put(is_finite ? text : "null");
        if (std::is_floating_point_v<decltype(value)> && is_finite && text.find_first_of(".e") == text.npos)
            put(".0");
    }

    void items(const Array &values, int64_t first, int64_t count) const
    {
        put("[");
        for (int64_t i = 0; i < count; i++) {
            put(i ? "," : "");
            value(values, first + i);
        }
        put("]");
    }

    template <typename Kind> void list(const Array &array, int64_t at) const
    {
        const Kind &lists = as<Kind>(array);
        items(*lists.values(), lists.value_offset(at), lists.value_length(at));
    }

    void map(const arrow::MapArray &maps, int64_t at) const
    {
        put("{");
        for (int64_t i = maps.value_offset(at); i < maps.value_offset(at + 1); i++) {
            put(i > maps.value_offset(at) ? "," : "");
            put(maps.keys()->GetScalar(i).ValueOrDie()->ToString(), PART_STRING);
            put(":");
            value(*maps.items(), i);
        }
        put("}");
    }

    /* A struct has every member that any of its rows has, so within a row a null stands for an absent key. */
    void object(const arrow::StructArray &structs, int64_t at) const
    {
        const char *gap = "";
        put("{");
        for (int i = 0; i < structs.num_fields(); i++) {
            const Array &member = *structs.field(i);
            if (member.IsNull(at))
                continue;
            put(std::exchange(gap, ","));
            put(structs.type()->field(i)->name(), PART_STRING);
            put(":");
            value(member, at);
        }
        put("}");
    }

    /* `datasets` stores an image as {bytes, path}, of which one may be null. */
    void structure(const arrow::StructArray &structs, int64_t at) const
    {
        bool is_file = structs.num_fields() == 2 && structs.GetFieldByName("path");
        std::shared_ptr<Array> bytes = is_file ? structs.GetFieldByName("bytes") : nullptr;
        if (bytes && bytes->IsValid(at) && arrow::is_binary(bytes->type_id()))
            value(*bytes, at, PART_FILE);
        else
            object(structs, at);
    }

    /* Every column is named, so that an error can list them. */
    void row(const arrow::RecordBatch &batch, int64_t at, const std::vector<std::string> &wanted) const
    {
        put("{");
        for (int i = 0; i < batch.num_columns(); i++) {
            put(i ? "," : "");
            put(batch.column_name(i), PART_STRING);
            put(":");
            if (!wanted.empty() && std::find(wanted.begin(), wanted.end(), batch.column_name(i)) == wanted.end())
                put("null");
            else
                value(*batch.column(i), at);
        }
        put("}");
    }

    void extension(const arrow::ExtensionArray &array, int64_t at) const
    {
        bool is_json = array.extension_type()->extension_name() == "arrow.json";
        value(*array.storage(), at, PART_BYTES, is_json ? PART_JSON : PART_STRING);
    }

    void value(const Array &array, int64_t at, JsonPart bytes = PART_BYTES, JsonPart string = PART_STRING) const
    {
        if (array.IsNull(at))
            return put("null");
        // clang-format off
        switch (array.type_id()) {
        case Type::STRING: return put(as<arrow::BinaryArray>(array).GetView(at), string);
        case Type::LARGE_STRING: return put(as<arrow::LargeBinaryArray>(array).GetView(at), string);
        case Type::STRING_VIEW: return put(as<arrow::BinaryViewArray>(array).GetView(at), string);
        case Type::BINARY: return put(as<arrow::BinaryArray>(array).GetView(at), bytes);
        case Type::LARGE_BINARY: return put(as<arrow::LargeBinaryArray>(array).GetView(at), bytes);
        case Type::BINARY_VIEW: return put(as<arrow::BinaryViewArray>(array).GetView(at), bytes);
        case Type::FIXED_SIZE_BINARY: return put(as<arrow::FixedSizeBinaryArray>(array).GetView(at), bytes);
        case Type::BOOL: return put(as<arrow::BooleanArray>(array).Value(at) ? "true" : "false");
        case Type::INT8: return number<arrow::Int8Array>(array, at);
        case Type::INT16: return number<arrow::Int16Array>(array, at);
        case Type::INT32: return number<arrow::Int32Array>(array, at);
        case Type::INT64: return number<arrow::Int64Array>(array, at);
        case Type::UINT8: return number<arrow::UInt8Array>(array, at);
        case Type::UINT16: return number<arrow::UInt16Array>(array, at);
        case Type::UINT32: return number<arrow::UInt32Array>(array, at);
        case Type::UINT64: return number<arrow::UInt64Array>(array, at);
        case Type::FLOAT: return number<arrow::FloatArray>(array, at);
        case Type::DOUBLE: return number<arrow::DoubleArray>(array, at);
        case Type::LIST: return list<arrow::ListArray>(array, at);
        case Type::LARGE_LIST: return list<arrow::LargeListArray>(array, at);
        case Type::LIST_VIEW: return list<arrow::ListViewArray>(array, at);
        case Type::LARGE_LIST_VIEW: return list<arrow::LargeListViewArray>(array, at);
        case Type::FIXED_SIZE_LIST: return list<arrow::FixedSizeListArray>(array, at);
        case Type::MAP: return map(as<arrow::MapArray>(array), at);
        case Type::STRUCT: return structure(as<arrow::StructArray>(array), at);
        case Type::EXTENSION: return extension(as<arrow::ExtensionArray>(array), at);
        default: return other(array, at);
        }
        // clang-format on
    }

    /* Dates, times and decimals become strings. */
    void other(const Array &array, int64_t at) const
    {
        if (array.type_id() == Type::DICTIONARY) {
            const auto &coded = as<arrow::DictionaryArray>(array);
            return value(*coded.dictionary(), coded.GetValueIndex(at));
        }
        if (arrow::is_nested(array.type_id()))
            throw std::invalid_argument("a column has the type " + array.type()->ToString() + ", which is not read");
        put(array.GetScalar(at).ValueOrDie()->ToString(), PART_STRING);
    }
};

} // namespace

struct ArrowFile {
    std::string path, error_message;
    bool is_parquet;
    std::vector<std::string> wanted;
    std::unique_ptr<parquet::arrow::FileReader> parquet;
    std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed; /* Arrow's file format, which is also Feather */
    std::shared_ptr<arrow::RecordBatchReader> stream;           /* its stream format, or Parquet's rows */
    std::shared_ptr<arrow::RecordBatch> batch;
    int batches = 0;
    int64_t row = 0, rows_read = 0;

    /* Pages are read as they are needed, so a row group may be as large as the file. */
    Status parquet_open(const std::shared_ptr<arrow::io::ReadableFile> &file)
    {
        parquet::ReaderProperties pages(arrow::system_memory_pool());
        pages.enable_buffered_stream();
        pages.set_buffer_size(COLUMN_BUFFER_BYTES);
        pages.set_page_checksum_verification(true);
        parquet::arrow::FileReaderBuilder builder;
        ARROW_RETURN_NOT_OK(builder.Open(file, pages));
        std::shared_ptr<parquet::FileMetaData> footer = builder.raw_reader()->metadata();
        int64_t row_bytes = 1;
        for (int i = 0; i < footer->num_row_groups(); i++)
            row_bytes = std::max(row_bytes,
                                 footer->RowGroup(i)->total_byte_size() / max_i64(1, footer->RowGroup(i)->num_rows()));
        parquet::ArrowReaderProperties columns(/*use_threads=*/false);
        columns.set_pre_buffer(false);
        columns.set_arrow_extensions_enabled(true);
        columns.set_batch_size(std::clamp<int64_t>(BATCH_BYTES / row_bytes, 1, BATCH_MAX_ROWS));
        ARROW_RETURN_NOT_OK(builder.memory_pool(arrow::system_memory_pool())->properties(columns)->Build(&parquet));
        return parquet->GetRecordBatchReader().Value(&stream);
    }

    /* Arrow would take a stream that is cut between two batches for a whole one. */
    Status ipc_open(const std::shared_ptr<arrow::io::ReadableFile> &file)
    {
        arrow::ipc::IpcReadOptions options;
        options.memory_pool = arrow::system_memory_pool();
        options.use_threads = false;
        ARROW_ASSIGN_OR_RAISE(int64_t size, file->GetSize());
        ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> tail, file->ReadAt(max_i64(0, size - 8), 8));
        if (std::string_view(*tail).ends_with("ARROW1"))
            return arrow::ipc::RecordBatchFileReader::Open(file, options).Value(&indexed);
        if (std::string_view(*tail) != "\xff\xff\xff\xff\0\0\0\0"sv)
            return Status::Invalid("it lacks the mark that ends one");
        ARROW_RETURN_NOT_OK(file->Seek(0));
        return arrow::ipc::RecordBatchStreamReader::Open(file, options).Value(&stream);
    }

    /* Leaves no batch at the end. */
    Status batch_read()
    {
        batch = nullptr;
        row = 0;
        if (!stream && !indexed) {
            ARROW_ASSIGN_OR_RAISE(auto file, arrow::io::ReadableFile::Open(path, arrow::system_memory_pool()));
            ARROW_RETURN_NOT_OK(is_parquet ? parquet_open(file) : ipc_open(file));
        }
        if (stream)
            ARROW_RETURN_NOT_OK(stream->ReadNext(&batch));
        else if (batches < indexed->num_record_batches())
            ARROW_RETURN_NOT_OK(indexed->ReadRecordBatch(batches++).Value(&batch));
        if (!batch && parquet && rows_read != parquet->parquet_reader()->metadata()->num_rows())
            return Status::Invalid("its footer counts other rows than it has");
        if (!batch)
            return Status::OK();
        rows_read += batch->num_rows();
        return batch->ValidateFull();
    }

    Status row_write(JsonOutput output)
    {
        while (!batch || row == batch->num_rows()) {
            ARROW_RETURN_NOT_OK(batch_read());
            if (!batch)
                return Status::OK();
        }
        JsonWriter{output}.row(*batch, row++, wanted);
        return Status::OK();
    }
};

namespace
{

ArrowFile *file_open(const char *path, bool is_parquet, const char *const *columns, int count)
{
    return new ArrowFile{.path = path, .is_parquet = is_parquet, .wanted = {columns, columns + count}};
}

const char *file_next(ArrowFile *file, JsonOutput output)
{
    try {
        Status status = file->row_write(output);
        if (status.ok())
            return nullptr;
        file->error_message = status.message();
    } catch (const std::exception &exception) {
        file->error_message = exception.what();
    }
    return file->error_message.c_str();
}

void file_close(ArrowFile *file)
{
    delete file;
}

} // namespace

extern "C" __attribute__((visibility("default"))) const ArrowModule minx_arrow_module = {
    .version = MINX_VERSION, .open = file_open, .next = file_next, .close = file_close};
