#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace bitpress {

// Signed codes become unsigned by adding 2^(bits-1), and form one stream, lowest bit first, that
// runs across word boundaries and ends in zeros at a whole 32-bit word. At 3 bits:
//
//   bit    0   3   6       27  30 | 0 1   4
//   code   |0  |1  |2  ... |9  |10    |11 |12 ...
//          '------ word 0 -------' '------ word 1
constexpr size_t packed_bytes(size_t count, int bits) { return ceil_div(count * bits, 32) * 4; }

// Both touch exactly `count` codes and packed_bytes(count, bits) bytes. Bits are 2 to 8.
void pack_codes(const int8_t* codes, size_t count, int bits, void* packed);
void unpack_codes(const void* packed, size_t count, int bits, int8_t* codes);

// The same for a multiple of 8 unsigned codes of 4 bits.
void pack_nibbles(const int8_t* codes, size_t count, void* packed);
void unpack_nibbles(const void* packed, size_t count, int8_t* codes);

}  // namespace bitpress
