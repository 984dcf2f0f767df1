#pragma once

#include <span>
#include <vector>

#include "pipeline/reader.h"
#include "plan/plan.h"
#include "quant/sparse_row.h"

namespace bitpress {

// Makes rows of a plan's layers: reads, computes, packs and writes. One for each thread.
class Worker {
 public:
  explicit Worker(const Plan& plan) : plan_(plan) {}

  // `places` are those of the job's parts.
  void write_rows(const Job& job, size_t first_row, size_t rows, std::span<const Place> places);

 private:
  // The rows in dense_parts_.
  const Strip& make_strip(const Job& job, size_t first_row, size_t rows);
  void quantize(const Job& job, size_t row, size_t count);
  void recode(const Job& job, size_t row, size_t count);
  void decode(const Job& job, size_t row, size_t count);
  void ternarize(const Job& job, size_t row, size_t count);
  void guess_importance(const Job& job);
  void measure_mean(const Job& job);

  const Plan& plan_;
  ViewReader reader_;
  Tile tile_;
  std::vector<Part> dense_parts_;
  Strip strip_;
  Strip sparse_strip_;
  SparseRow sparse_row_;
  float mean_magnitude_ = 0;
  std::vector<float> importance_;
  std::vector<float> scratch_;
};

}  // namespace bitpress
