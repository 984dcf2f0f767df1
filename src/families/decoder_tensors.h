#pragma once

#include "families/decoder_options.h"

namespace bitpress {

// A tensor that a decoder needs.
struct ExpectedTensor {
  struct Side {
    size_t size;            // 0: any
    std::string_view keys;  // of the config, from which it follows
  };

  std::string name;
  std::vector<Side> sides;  // of a weight, outputs first
};

// Those of one block, by their names within it. Only `experts_apart` experts are listed.
std::vector<ExpectedTensor> block_tensors(const DecoderOptions& decoder, size_t index,
                                          size_t experts_apart);

}  // namespace bitpress
