#include "device/cpu/cpu_device.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/dtype.h"
#include "device/band.h"

namespace bitpress::cpu {
namespace {

// Few enough queries that their scores stay in the cache, and that little is spent on masked ones.
constexpr size_t kBandRows = 96;

// Products this small gain from rounding only on AMX, and only with heads of a usual size.
void multiply_for(const Attention& attention, const Product& product) {
  const bool suits_amx = attention.precision == Precision::Rough && attention.length > 1 &&
                         attention.head_size >= 64 && has_amx();
  suits_amx ? multiply_on_amx(product, nullptr) : multiply(product);
}

Floats scores_in(Buffer<float>& memory, const Band& band) {
  const size_t stride = round_up(band.cols(), 32) + 16;
  return {memory.resize(band.rows() * stride), band.rows(), band.cols(), stride};
}

// These two last until the thread's next call of either.
Floats dots_of(const Attention& attention, const Band& band) {
  thread_local Buffer<float> memory;
  const Floats dots = scores_in(memory, band);
  multiply_for(attention, {dots, band.queries(attention.q), transposed(band.keys(attention.k))});
  return dots;
}

Floats probabilities_of(const Attention& attention, const Band& band) {
  const Floats scores = dots_of(attention, band);
  if (attention.cap != 0) launch(kernels::ApplyCurve{scores, scores, band.cap()}, 0, scores.rows);
  launch(band.softmax(scores), 0, scores.rows);
  return scores;
}

}  // namespace

void attend(const Attention& attention, const Floats& out, ThreadPool& threads) {
  const size_t heads = attention.q.cols / attention.head_size;
  const size_t bands = ceil_div(attention.length, kBandRows);
  const size_t sequences = attention.q.rows / attention.length;
  threads.run(sequences * heads * bands, [&](size_t task, size_t /*worker*/) {
    const Band band(attention, task / bands / heads, task / bands % heads,
                    (bands - 1 - task % bands) * kBandRows, kBandRows);
    multiply_for(attention,
                 {band.queries(out), probabilities_of(attention, band), band.keys(attention.v)});
  });
}

void attend_gradient(const Attention& attention, const Floats& dout, const AttentionGradients& d,
                     ThreadPool& threads) {
  const size_t key_heads = attention.k.cols / attention.head_size;
  const size_t group = attention.q.cols / attention.k.cols;
  const size_t sequences = attention.q.rows / attention.length;
  // One thread takes all that adds to a key head.
  threads.run(sequences * key_heads, [&](size_t task, size_t /*worker*/) {
    thread_local Buffer<float> memory;
    for (size_t member = 0; member < group; ++member) {
      for (size_t first = 0; first < attention.length; first += kBandRows) {
        const Band band(attention, task / key_heads, task % key_heads * group + member, first,
                        kBandRows);
        const Floats probabilities = probabilities_of(attention, band);
        const Floats dscores = scores_in(memory, band);
        multiply_for(attention,
                     {band.keys(d.v), transposed(probabilities), band.queries(dout), true});
        multiply_for(attention, {dscores, band.queries(dout), transposed(band.keys(attention.v))});
        launch(kernels::SoftmaxGradient{dscores, dscores, probabilities, attention.scale}, 0,
               dscores.rows);
        if (attention.cap != 0)
          launch(kernels::ApplyCurve{dscores, dots_of(attention, band), band.cap(), dscores}, 0,
                 dscores.rows);
        multiply_for(attention, {band.queries(d.q), dscores, band.keys(attention.k), true});
        multiply_for(attention,
                     {band.keys(d.k), transposed(dscores), band.queries(attention.q), true});
      }
    }
  });
}

}  // namespace bitpress::cpu
