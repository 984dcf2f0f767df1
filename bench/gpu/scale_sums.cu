// The dense side's last step: from INT32 sums to F32 outputs, four at a time.

#include "device/tensor.h"

using bitpress::Floats;

__global__ void scale_quads(float4* out, const int4* sums, const float* token_scales,
                            const float4* scales, unsigned quads) {
  const unsigned col = blockIdx.x * blockDim.x + threadIdx.x;
  if (col >= quads) return;
  const size_t at = size_t{blockIdx.y} * quads + col;
  const float token = token_scales[blockIdx.y];
  const int4 sum = sums[at];
  const float4 scale = scales[col];
  out[at] = {sum.x * token * scale.x, sum.y * token * scale.y, sum.z * token * scale.z,
             sum.w * token * scale.w};
}

void scale_sums(Floats out, Floats sums, Floats token_scales, Floats scales) {
  const auto quads = static_cast<unsigned>(out.cols / 4);
  scale_quads<<<dim3((quads + 127) / 128, out.rows), 128>>>(
      reinterpret_cast<float4*>(out.data), reinterpret_cast<const int4*>(sums.data),
      token_scales.data, reinterpret_cast<const float4*>(scales.data), quads);
}
