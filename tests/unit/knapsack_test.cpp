#include "budget/knapsack.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace bitpress {
namespace {

using Groups = std::vector<std::vector<Offer>>;

Offer sum_of(const Groups& groups, const std::vector<size_t>& chosen) {
  Offer sum;
  for (size_t i = 0; i < groups.size(); ++i) {
    sum.bytes += groups[i].at(chosen.at(i)).bytes;
    sum.loss += groups[i][chosen[i]].loss;
  }
  return sum;
}

double least_by_brute_force(const Groups& groups, size_t first, int64_t capacity) {
  if (capacity < 0) return INFINITY;
  if (first == groups.size()) return 0;
  double least = INFINITY;
  for (const Offer& offer : groups[first])
    least = std::min(least,
                     offer.loss + least_by_brute_force(groups, first + 1, capacity - offer.bytes));
  return least;
}

TEST(Knapsack, EqualsBruteForceWithTiesAndUselessOffers) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 3000; ++trial) {
    const int64_t sizes = trial % 2 == 0 ? 6 : 1'000'000'000;
    const int losses = trial % 3 == 0 ? 4 : 100'000;
    Groups groups(1 + random() % 7);
    int64_t capacity = random() % (sizes * groups.size());
    for (std::vector<Offer>& offers : groups) {
      offers.resize(1 + random() % 4);
      for (Offer& offer : offers)
        offer = {static_cast<int64_t>(random() % sizes), random() % losses / 7.0};
      capacity += std::ranges::min(offers, {}, &Offer::bytes).bytes;
    }
    const Offer sum = sum_of(groups, solve_knapsack(groups, capacity));
    ASSERT_LE(sum.bytes, capacity) << trial;
    ASSERT_NEAR(sum.loss, least_by_brute_force(groups, 0, capacity), 1e-8) << trial;
  }
}

TEST(Knapsack, EqualsATableOverEveryCapacityForAThousandGroups) {
  std::mt19937 random(8);
  std::lognormal_distribution<double> sensitivity;
  Groups groups(1000);
  constexpr int64_t kCapacity = 11'111;
  std::vector<double> least(kCapacity + 1, 0);
  for (std::vector<Offer>& offers : groups) {
    const int64_t size = 1 + random() % 7;
    const double cost = sensitivity(random);
    for (const int bits : {2, 3, 4, 8})
      offers.push_back({size * bits, std::ldexp(cost, -2 * bits)});
    for (int64_t room = kCapacity; room >= 0; --room) {
      least[room] = INFINITY;
      for (const Offer& offer : offers) {
        if (offer.bytes <= room)
          least[room] = std::min(least[room], least[room - offer.bytes] + offer.loss);
      }
    }
  }
  for (const int64_t capacity : {kCapacity, kCapacity - 1000, kCapacity - 2001}) {
    const Offer sum = sum_of(groups, solve_knapsack(groups, capacity));
    EXPECT_LE(sum.bytes, capacity);
    EXPECT_NEAR(sum.loss, least[capacity], 1e-9);
  }
}

}  // namespace
}  // namespace bitpress
