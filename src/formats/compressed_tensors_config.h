#pragma once

#include "formats/format.h"

namespace bitpress {

// The quantization_config of compressed-tensors, read and written.
Recipe read_compressed_tensors_config(const Json& manifest);
Json compressed_tensors_config(const Contents& contents);

// How the format stores one kind of scheme.
struct Packing {
  const Codec* codec;
  std::string_view format;   // in the config
  std::string_view type;     // "int" or "float"
  std::string_view schemes;  // with spaces between them; empty: any with float activations
  const Layout* (*layout)();
  Layer (*read_packed)(const Stored&, const Stored::Module&) = nullptr;  // from its weight_packed
  std::optional<DType> scale_dtype;   // if it is not the weights'...
  std::string_view scale_dtype_name;  // ...and what the config calls it

  // It holds one kind of weight, whose name comes first with float activations and then without.
  bool has_own_codec() const { return codec != &kIntegerCodec && codec != &kFp8Codec; }
};

std::span<const Packing> all_packings();
const Packing* packing_of(const Scheme& scheme);  // null if there is none for its codec

}  // namespace bitpress
