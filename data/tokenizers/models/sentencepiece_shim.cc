/* Calls libsentencepiece for C, and keeps its exceptions from escaping. */
#include "data/tokenizers/models/sentencepiece_shim.h"

#include <algorithm>
#include <sentencepiece_processor.h>

struct Spm {
    sentencepiece::SentencePieceProcessor processor;
};

Spm *spm_open(const char *bytes, size_t size)
{
    auto spm = std::make_unique<Spm>();
    try {
        return spm->processor.LoadFromSerializedProto({bytes, size}).ok() ? spm.release() : nullptr;
    } catch (const std::exception &) { // its trie throws on damaged pieces
        return nullptr;
    }
}

void spm_close(void *spm)
{
    delete static_cast<Spm *>(spm);
}

SpmIds spm_ids(const Spm *spm)
{
    return {spm->processor.GetPieceSize(), spm->processor.bos_id(), spm->processor.eos_id()};
}

SpmPiece spm_piece(const Spm *spm, int32_t id)
{
    const std::string &text = spm->processor.IdToPiece(id);
    return {text.data(), text.size(), spm->processor.IsControl(id) || spm->processor.IsUnknown(id)};
}

int64_t spm_encode(const Spm *spm, const char *bytes, size_t size, int32_t *ids, size_t capacity)
{
    std::vector<int> all;
    if (!spm->processor.Encode({bytes, size}, &all).ok())
        return -1;
    std::copy_n(all.begin(), std::min(all.size(), capacity), ids);
    return static_cast<int64_t>(all.size());
}
