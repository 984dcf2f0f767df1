#include "device/cpu/attention.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/dtype.h"
#include "device/cpu/launch.h"
#include "device/cpu/product.h"

namespace bitpress::cpu {
namespace {

// Few enough queries that their scores stay in the cache, and that little is spent on masked ones.
constexpr size_t kBandRows = 66;

// Some consecutive queries of one head, and the keys that any of them sees.
class Band {
 public:
  Band(const Attention& attention, size_t sequence, size_t head, size_t first)
      : attention_(attention),
        rows_(std::min(kBandRows, attention.length - first)),
        query_row_(sequence * attention.length + first),
        query_col_(head * attention.head_size),
        key_col_(head / (attention.q.cols / attention.k.cols) * attention.head_size) {
    const size_t position = attention.start + first;
    diagonal_ = std::min(position, attention.window - 1);
    const size_t rows_of_sequence = attention.k.rows / (attention.q.rows / attention.length);
    key_row_ = sequence * rows_of_sequence + position - diagonal_;
  }

  // The band's part of a matrix that is laid out like the queries, or like the keys.
  Floats queries(const Floats& all) const {
    return all.row_range(query_row_, rows_).col_range(query_col_, attention_.head_size);
  }
  Floats keys(const Floats& all) const {
    return all.row_range(key_row_, diagonal_ + rows_).col_range(key_col_, attention_.head_size);
  }

  Floats square(Buffer<float>& memory) const {
    const size_t stride = round_up(diagonal_ + rows_, 32) + 16;
    return {memory.resize(rows_ * stride), rows_, diagonal_ + rows_, stride};
  }

  // They last until the thread's next call.
  Floats probabilities() const {
    thread_local Buffer<float> memory;
    const Floats scores = square(memory);
    multiply({scores, queries(attention_.q), transposed(keys(attention_.k))});
    launch(kernels::Softmax{scores, attention_.scale, attention_.window, diagonal_}, 0, rows_);
    return scores;
  }

 private:
  const Attention& attention_;
  size_t rows_;
  size_t query_row_;
  size_t query_col_;
  size_t key_col_;
  size_t key_row_ = 0;
  size_t diagonal_ = 0;  // the first query's own key, among the band's
};

}  // namespace

void attend(const Attention& attention, const Floats& out, ThreadPool& threads) {
  const size_t heads = attention.q.cols / attention.head_size;
  const size_t bands = ceil_div(attention.length, kBandRows);
  const size_t sequences = attention.q.rows / attention.length;
  threads.run(sequences * heads * bands, [&](size_t task, size_t /*worker*/) {
    const Band band(attention, task / bands / heads, task / bands % heads,
                    (bands - 1 - task % bands) * kBandRows);
    multiply({band.queries(out), band.probabilities(), band.keys(attention.v)});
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
        const Band band(attention, task / key_heads, task % key_heads * group + member, first);
        const Floats probabilities = band.probabilities();
        const Floats dscores = band.square(memory);
        multiply({band.keys(d.v), transposed(probabilities), band.queries(dout), true});
        multiply({dscores, band.queries(dout), transposed(band.keys(attention.v))});
        launch(kernels::SoftmaxGradient{dscores, dscores, probabilities, attention.scale}, 0,
               dscores.rows);
        multiply({band.queries(d.q), dscores, band.keys(attention.k), true});
        multiply({band.keys(d.k), transposed(dscores), band.queries(attention.q), true});
      }
    }
  });
}

}  // namespace bitpress::cpu
