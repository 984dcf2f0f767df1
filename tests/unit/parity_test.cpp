// The kernels that no gradient test reaches, on a GPU's warps against the CPU's vectors; and slid
// layers on sparse tensor cores against plain loops.

#include <cmath>

#include "calibrate/algebra.h"
#include "calibrate/codes.h"
#include "codecs/cast.h"
#include "codecs/sparse_row.h"
#include "devices.h"

namespace bitpress {
namespace {

using Results = std::vector<Tensor>;

class Parity : public OnEachDevice {
 protected:
  // Rounding may tip a few values the other way.
  void compare(const std::function<Results(Device&, std::mt19937&)>& work) {
    const std::unique_ptr<Device> host = cpu::make_device(1);
    std::mt19937 same = random;
    const Results expected = work(*host, same);
    const Results got = work(*device, random);
    for (size_t i = 0; i < expected.size(); ++i) {
      const OnHost theirs(*host, expected[i]), ours(*device, got[i]);
      size_t unlike = 0;
      for (size_t k = 0; k < ours.values.size(); ++k)
        unlike +=
            !(std::fabs(ours.data[k] - theirs.data[k]) <= 1e-4 * (1 + std::fabs(ours.data[k])));
      EXPECT_LE(unlike, ours.values.size() / 200) << "result " << i;
    }
  }

  static Scheme scheme(bool symmetric) {
    return {.bits = 3, .group_size = 48, .symmetric = symmetric};
  }
};
INSTANTIATE_TEST_SUITE_P(On, Parity, testing::Values("emulated", "cuda"),
                         [](const auto& device) { return device.param; });

TEST_P(Parity, TuningSteps) {
  for (const bool symmetric : {true, false}) {
    compare([&](Device& on, std::mt19937& draws) {
      const Tensor source = random_tensor(on, 9, 130, draws);
      Job job{.layer = plain_layer({"w", DType::F32, {9, 130}})};
      job.layer.scheme = scheme(symmetric);
      const DeviceCodes codes = DeviceCodes::upload(on, job, fit_codes(on, job, source));
      const Tensor offsets = on.filled(9, 130), low = on.filled(9, 3, 1), high = on.filled(9, 3, 1);
      for (int step = 0; step < 5; ++step) {
        on.run(9, kernels::SignRoundStep{codes.tile(), source, random_tensor(on, 9, 130, draws),
                                         offsets, low, high, 0.07F, 0.03F});
      }
      const Tensor out = codes.weights(on), gradient = random_tensor(on, 9, 130, draws);
      DeviceCodes refined = codes;
      refined.scales = on.like(codes.scales);
      on.run(9, kernels::RefineScales{refined.scales,
                                      codes.tile(),
                                      gradient,
                                      on.filled(9, 3, 1),
                                      {on.filled(9, 3), on.filled(9, 3), 0.01F}});
      const Tensor kept = on.copy_of(out);
      on.run(9, kernels::RefineKept{
                    kept, out, gradient, {on.filled(9, 130), on.filled(9, 130), 0.01F}});
      return Results{out,  codes.scales,        codes.zeros,    offsets, low,
                     high, refined.weights(on), refined.scales, kept};
    });
  }
}

TEST_P(Parity, SweepsAndTheScaleSearch) {
  compare([&](Device& on, std::mt19937& draws) {
    const Tensor x = random_tensor(on, 200, 22, draws);
    const Tensor factor = on.allocate(22, 22);
    on.multiply({factor, transposed(x), x});
    EXPECT_TRUE(factor_in_place(on, factor));
    const Tensor weight = random_tensor(on, 150, 22, draws);
    Job job;
    job.layer.scheme = scheme(false);
    const Tile tile = fit_codes(on, job, weight, {Effort::Thorough});
    const Tensor scales = upload_groups(on, tile, tile.scales),
                 zeros = upload_groups(on, tile, tile.zeros);
    const Tensor wanted = transpose(on, weight);
    const Indexes groups = on.from_host(std::vector<int32_t>(22));
    Results results{scales, zeros};
    for (const Levels& levels :
         {Levels{-4, 3}, kFp8Levels, Levels{-4, 3, {}, 4, {-4, -1, 0.5F, 3}}}) {
      const Tensor& rounded = results.emplace_back(on.like(wanted));
      on.run(kernels::ColumnStrip::count(wanted),
             kernels::RoundInOrder{{rounded, wanted, on.filled(22, 150), factor},
                                   levels,
                                   scales.reshaped(150),
                                   zeros.reshaped(150),
                                   on.filled(1, 150, 0.1F),
                                   groups.data()});
    }
    const Tensor& pruned = results.emplace_back(on.like(wanted));
    on.run(kernels::ColumnStrip::count(wanted),
           kernels::PruneInOrder{{pruned, wanted, on.filled(22, 150), factor}, on.like(wanted), 8});
    return results;
  });
}

TEST_P(Parity, LogitsAndActivations) {
  compare([&](Device& on, std::mt19937& draws) {
    const Tensor x = random_tensor(on, 3, 333, draws);
    const Tensor fields = on.allocate(3, kernels::SummarizeLogits::kFields);
    const Indexes targets = on.from_host(std::vector<int32_t>{5, 100, 432});
    on.run(3, kernels::SummarizeLogits{fields, x, random_tensor(on, 3, 333, draws), targets.data(),
                                       100});
    const Tensor int8 = on.like(x), fp8 = on.like(x);
    on.run(3, kernels::RoundActivations{int8, x, 128, false});
    on.run(3, kernels::RoundActivations{fp8, x, 333, true});
    const Tensor mxfp4 = on.like(x), nvfp4 = on.like(x);
    on.run(3, kernels::RoundInSmallGroups{mxfp4, x, 32, 6, {0.5F, 0.5F}});
    on.run(3, kernels::RoundInSmallGroups{nvfp4, x, 16, 6, {0.5F, 0.5F}, 100});
    return Results{fields, int8, fp8, mxfp4, nvfp4};
  });
}

TEST_P(Parity, SlidLayersEqualThePrunedOnes) {
  constexpr size_t kOutputs = 45;
  constexpr size_t kInputs = 150;
  for (const bool fp8 : {false, true}) {
    if (!device->has_sparse_cores(fp8)) GTEST_SKIP() << "`bitpress devices` says what is missing";
    for (const size_t run : {4, 6, 8, 16}) {
      const DType dtype = fp8 ? DType::F8E4M3 : DType::I8;
      SlidCodes slid{.cols = Sparsity{run}.slid_cols(kInputs), .run = run, .fp8 = fp8};
      slid.codes.resize(kOutputs * slid.cols);
      std::vector<float> weight(kOutputs * kInputs);
      SparseRow row;
      row.reset(dtype, kInputs, run);
      for (size_t r = 0; r < kOutputs; ++r) {
        std::array<int8_t, kInputs + 64> codes{};
        for (size_t c = 0; c < kInputs; ++c)
          codes[c] = (c + r) % run < 2 ? 0 : random() % 127 | (random() & 0x80);
        fp8 ? widen(codes.data(), dtype, &weight[r * kInputs], kInputs)
            : void(std::copy_n(codes.begin(), kInputs, &weight[r * kInputs]));
        std::ignore = row.load(codes.data());
        std::ignore = row.store_slid(&slid.codes[r * slid.cols]);
        slid.scales.push_back(1e-3F + 1e-5F * r);
      }
      const Tensor x = any(run == 4 ? 1030 : 21, kInputs), bias = any(1, kOutputs);
      const OnHost got(*device, device->compress(slid)->apply(x, bias));
      device->run(x.rows, kernels::RoundActivations{x, x, kInputs, fp8});
      const OnHost tokens(*device, x), biases(*device, bias);
      for (size_t i = 0; i < got.values.size(); ++i) {
        const size_t r = i % kOutputs;
        double sum = 0;
        for (size_t c = 0; c < kInputs; ++c)
          sum += tokens[i / kOutputs][c] * weight[r * kInputs + c] * slid.scales[r];
        ASSERT_NEAR(got.data[i], sum + biases.data[r], 5e-3 * (std::fabs(sum) + 1))
            << "2:" << run << (fp8 ? " FP8" : " INT8");
      }
    }
  }
}

}  // namespace
}  // namespace bitpress
