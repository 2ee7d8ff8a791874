#include "data/tokenizers/sentencepiece_shim.h"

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

bool spm_encode(const Spm *spm, const char *bytes, size_t size, void (*emit)(void *target, int32_t id), void *target)
{
    std::vector<int> ids;
    bool ok = spm->processor.Encode({bytes, size}, &ids).ok();
    for (int id : ids)
        emit(target, id);
    return ok;
}
