#pragma once

#include "device/device.h"
#include "device/gpu/driver.h"

// A device's larger operations, in terms of a driver's.
namespace bitpress::gpu {

struct Gpu {
  Device& device;
  Driver& driver;
};

void multiply(Gpu gpu, const Product& product);
// Products that differ only in where their matrices start, and whose outputs are apart.
void multiply_all(Gpu gpu, std::span<const Product> products);

void attend(Gpu gpu, const Attention& attention, const Floats& out);
void attend_gradient(Gpu gpu, const Attention& attention, const Floats& dout,
                     const AttentionGradients& d);

std::shared_ptr<SparseLayer> compress(Gpu gpu, const SlidCodes& weight);

}  // namespace bitpress::gpu
