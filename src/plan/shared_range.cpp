#include "plan/shared_range.h"

#include <algorithm>
#include <cmath>

#include "codecs/cast.h"
#include "source/reader.h"

namespace bitpress {
namespace {

constexpr size_t kPieceWeights = 4 << 20;

}  // namespace

std::string sharers_name(const std::string& module) {
  if (experts_of(module).empty()) {
    const std::string set = fused_set_of(module);
    return set.empty() ? module : set;
  }
  const size_t leaf = module.rfind('.') + 1;
  const std::string first = fused_set_of(module.substr(leaf));
  return first.empty() ? module : module.substr(0, leaf) + first;
}

void SharedRange::add(const TensorView& weights) {
  const size_t step = weights.is_stored_rows()
                          ? round_up(ceil_div(kPieceWeights, weights.cols()), kRowAlignment)
                          : weights.rows();
  for (size_t row = 0; row < weights.rows(); row += step) {
    pieces_.push_back(std::make_unique<Piece>());
    pieces_.back()->rows = weights.slice_rows(row, std::min(step, weights.rows() - row));
  }
}

float SharedRange::Piece::measure() {
  const std::lock_guard lock(mutex);
  if (largest) return *largest;
  ViewReader reader;
  reader.open(rows, rows.rows());
  std::vector<float> values(rows.cols());
  std::vector<float> of_rows;
  for (size_t row = 0; row < rows.rows(); row += kTileRows) {
    const Rows tile = reader.numbers(row, std::min(kTileRows, rows.rows() - row));
    for (size_t r = 0; r < tile.rows; ++r) {
      widen(tile.row(r), tile.dtype, values.data(), tile.cols);
      of_rows.push_back(max_magnitude(values.data(), tile.cols));
    }
  }
  return largest.emplace(max_magnitude(of_rows.data(), of_rows.size()));
}

float SharedRange::largest(const Weight*& culprit) {
  for (size_t i = 0; next_ < pieces_.size() && (i = next_++) < pieces_.size();)
    pieces_[i]->measure();
  float most = 0;
  for (const std::unique_ptr<Piece>& piece : pieces_) {
    const float own = piece->measure();
    culprit = piece->rows.weight;
    if (!std::isfinite(own)) return own;
    most = std::max(most, own);
  }
  return most;
}

void share_ranges(Plan& plan) {
  std::map<std::string, SharedRange*> by_name;
  for (Job& job : plan.jobs) {
    const std::optional<Scheme>& scheme = job.layer.scheme;
    if (job.action != Job::Action::Quantize ||
        !(scheme->codec->has_global_scale || scheme->block_rows == kAllRows))
      continue;
    SharedRange*& range = by_name[sharers_name(job.layer.module())];
    if (range == nullptr) range = plan.ranges.emplace_back(std::make_shared<SharedRange>()).get();
    range->add(job.source);
    job.range = range;
  }
}

}  // namespace bitpress
