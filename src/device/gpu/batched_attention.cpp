#include "base/dtype.h"
#include "device/band.h"
#include "device/gpu/gpu_device.h"

namespace bitpress::gpu {
namespace {

// The same band of queries in every sequence, for one query head of each key head. No two of them
// add to the same keys, so each step is one batched product.
class Bands {
 public:
  Bands(Gpu gpu, const Attention& attention, size_t member, size_t first, size_t rows)
      : gpu_(gpu), attention_(attention) {
    const size_t heads = attention.q.cols / attention.head_size;
    for (size_t sequence = 0; sequence < attention.q.rows / attention.length; ++sequence) {
      for (size_t head = member; head < heads; head += attention.q.cols / attention.k.cols)
        bands_.emplace_back(attention, sequence, head, first, rows);
    }
  }

  // `make` gets each band with its rows of `scores`.
  template <class Make>
  void multiply(const Floats& scores, const Make& make) const {
    std::vector<Product> products;
    for (const Band& band : bands_) {
      products.push_back(make(band, scores.row_range(products.size() * band.rows(), band.rows())));
      products.back().precision = attention_.precision;
    }
    multiply_all(gpu_, products);
  }

  // Each band's queries times its keys. The rows have gaps, to keep them aligned.
  Tensor dots(const Floats& queries, const Floats& keys) const {
    Tensor scores =
        gpu_.device.allocate(bands_.size() * bands_[0].rows(), round_up(bands_[0].cols(), 4));
    scores.cols = bands_[0].cols();
    multiply(scores, [&](const Band& band, const Floats& own) {
      return Product{own, band.queries(queries), transposed(band.keys(keys))};
    });
    return scores;
  }

  kernels::Curve cap() const { return bands_[0].cap(); }

  Tensor probabilities() const {
    Tensor scores = dots(attention_.q, attention_.k);
    if (attention_.cap != 0)
      gpu_.device.run(scores.rows, kernels::ApplyCurve{scores, scores, cap()});
    gpu_.device.run(scores.rows, bands_[0].softmax(scores));
    return scores;
  }

  // To each band's queries in `to`, scores x keys; or to its keys, scores' x queries.
  void to_queries(const Floats& to, const Floats& scores, const Floats& keys, bool add) const {
    multiply(scores, [&](const Band& band, const Floats& own) {
      return Product{band.queries(to), own, band.keys(keys), add};
    });
  }
  void add_to_keys(const Floats& to, const Floats& scores, const Floats& queries) const {
    multiply(scores, [&](const Band& band, const Floats& own) {
      return Product{band.keys(to), transposed(own), band.queries(queries), true};
    });
  }

 private:
  Gpu gpu_;
  const Attention& attention_;
  std::vector<Band> bands_;
};

template <class Visit>
void for_all_bands(Gpu gpu, const Attention& attention, const Visit& visit) {
  constexpr size_t kMostScores = 64 << 20;
  constexpr size_t kMostRows = 256;  // more would spend much on masked scores
  const size_t count = attention.q.rows / attention.length * attention.k.cols / attention.head_size;
  const size_t rows =
      std::clamp<size_t>(kMostScores / count / (attention.start + attention.length), 1, kMostRows);
  for (size_t member = 0; member < attention.q.cols / attention.k.cols; ++member) {
    for (size_t first = 0; first < attention.length; first += rows)
      visit(Bands(gpu, attention, member, first, rows));
  }
}

}  // namespace

void attend(Gpu gpu, const Attention& attention, const Floats& out) {
  for_all_bands(gpu, attention, [&](const Bands& bands) {
    bands.to_queries(out, bands.probabilities(), attention.v, false);
  });
}

void attend_gradient(Gpu gpu, const Attention& attention, const Floats& dout,
                     const AttentionGradients& d) {
  for_all_bands(gpu, attention, [&](const Bands& bands) {
    const Tensor probabilities = bands.probabilities();
    const Tensor dscores = bands.dots(dout, attention.v);
    bands.add_to_keys(d.v, probabilities, dout);
    gpu.device.run(dscores.rows,
                   kernels::SoftmaxGradient{dscores, dscores, probabilities, attention.scale});
    if (attention.cap != 0)
      gpu.device.run(
          dscores.rows,
          kernels::ApplyCurve{dscores, bands.dots(attention.q, attention.k), bands.cap(), dscores});
    bands.to_queries(d.q, dscores, attention.k, true);
    bands.add_to_keys(d.k, dscores, attention.q);
  });
}

}  // namespace bitpress::gpu
