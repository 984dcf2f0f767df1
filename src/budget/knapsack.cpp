// The multiple-choice knapsack, exactly. A greedy pass finds what a byte is worth at the margin. At
// that price, any departure from its choice has a known regret, so a dynamic program need only try
// the groups with the least, until no more could beat the best solution seen.

#include "budget/knapsack.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace bitpress {
namespace {

using Offers = std::vector<Offer>;

struct Upgrade {
  size_t group, offer;
  double worth;  // loss saved for each byte
};

// Gives the group's smallest offer, and adds the steps along its lower convex hull from there.
size_t add_upgrades(const Offers& offers, size_t group, std::vector<Upgrade>& upgrades) {
  const auto size = [](const Offer& offer) { return std::pair(offer.bytes, offer.loss); };
  const size_t smallest = std::ranges::min_element(offers, {}, size) - offers.begin();
  for (Upgrade last{group, smallest, INFINITY};;) {
    const Offer& from = offers[last.offer];
    Upgrade best{group, 0, 0};
    for (size_t i = 0; i < offers.size(); ++i) {
      if (offers[i].bytes <= from.bytes) continue;
      const double worth = (from.loss - offers[i].loss) / (offers[i].bytes - from.bytes);
      if (worth > best.worth) best = {group, i, worth};
    }
    if (best.worth == 0) return smallest;
    best.worth = std::min(best.worth, last.worth);  // rounding must not reorder them
    upgrades.push_back(last = best);
  }
}

// Solutions near the greedy one, each as a chain of changes to it.
class Neighbourhood {
 public:
  Neighbourhood(const std::vector<Offers>& groups, std::vector<size_t> start, int64_t slack,
                double price)
      : groups_(groups), chosen_(std::move(start)), slack_(slack), price_(price) {}

  std::vector<size_t> best() && {
    for (const Prospect& prospect : prospects()) {
      std::erase_if(states_, [&](const State& state) { return !may_win(state, prospect); });
      if (states_.empty()) break;
      branch(prospect);
    }
    for (size_t at = best_.change; at != 0; at = changes_[at].before)
      chosen_[changes_[at].group] = changes_[at].offer;
    return std::move(chosen_);
  }

 private:
  // What changes to a group, and to those after it, can bring.
  struct Prospect {
    size_t group;
    double regret = INFINITY;  // the least
    double gain = 0;           // the most for a byte added
    double cost = INFINITY;    // the least for a byte removed
  };
  struct Change {
    size_t before, group, offer;
  };
  struct State : Offer {
    size_t change = 0;
    size_t offer = 0;  // in the group that was last branched on
  };

  Offer departure(size_t group, size_t offer) const {
    const Offers& offers = groups_[group];
    return {offers[offer].bytes - offers[chosen_[group]].bytes,
            offers[offer].loss - offers[chosen_[group]].loss};
  }

  // From the most promising group to the least.
  std::vector<Prospect> prospects() {
    std::vector<Prospect> all;
    int64_t unit = 0;
    for (size_t group = 0; group < groups_.size(); ++group) {
      Prospect& prospect = all.emplace_back(Prospect{group});
      for (size_t offer = 0; offer < groups_[group].size(); ++offer) {
        if (offer == chosen_[group]) continue;
        const auto [bytes, loss] = departure(group, offer);
        prospect.regret = std::min(prospect.regret, loss + price_ * bytes);
        if (bytes > 0) prospect.gain = std::max(prospect.gain, -loss / bytes);
        if (bytes < 0) prospect.cost = std::min(prospect.cost, -loss / bytes);
        unit = std::gcd(unit, bytes);
      }
    }
    slack_ -= slack_ % unit;
    std::ranges::stable_sort(all, {}, &Prospect::regret);
    for (size_t i = all.size() - 1; i-- > 0;) {
      all[i].gain = std::max(all[i].gain, all[i + 1].gain);
      all[i].cost = std::min(all[i].cost, all[i + 1].cost);
    }
    return all;
  }

  // Whether further changes could make the state beat the best.
  bool may_win(const Offer& state, const Prospect& prospect) const {
    const auto over = static_cast<double>(state.bytes - slack_);
    return state.loss + price_ * over + prospect.regret < best_.loss &&
           state.loss + (over > 0 ? prospect.cost : prospect.gain) * over < best_.loss;
  }

  // Keeps only the states that no other beats in both bytes and loss.
  void branch(Prospect prospect) {
    const size_t group = prospect.group;
    prospect.regret = 0;
    std::vector<State> grown;
    for (size_t offer = 0; offer < groups_[group].size(); ++offer) {
      const Offer step = departure(group, offer);
      const auto sorted = std::ssize(grown);
      for (const State& state : states_) {
        const Offer sum{state.bytes + step.bytes, state.loss + step.loss};
        if (may_win(sum, prospect)) grown.push_back({sum, state.change, offer});
      }
      std::inplace_merge(grown.begin(), grown.begin() + sorted, grown.end(),
                         [](const State& a, const State& b) {
                           return std::tie(a.bytes, a.loss) < std::tie(b.bytes, b.loss);
                         });
    }
    states_.clear();
    for (State& state : grown) {
      if (!states_.empty() && state.loss >= states_.back().loss) continue;
      if (state.offer != chosen_[group]) {
        changes_.push_back({state.change, group, state.offer});
        state.change = changes_.size() - 1;
      }
      if (state.bytes <= slack_ && state.loss < best_.loss) best_ = state;
      states_.push_back(state);
    }
  }

  const std::vector<Offers>& groups_;
  std::vector<size_t> chosen_;
  int64_t slack_;
  double price_;
  std::vector<Change> changes_{Change{}};
  std::vector<State> states_{State{}};
  State best_;
};

}  // namespace

std::vector<size_t> solve_knapsack(const std::vector<Offers>& groups, int64_t capacity) {
  std::vector<size_t> chosen;
  std::vector<Upgrade> upgrades;
  int64_t slack = capacity;
  for (const Offers& offers : groups) {
    chosen.push_back(add_upgrades(offers, chosen.size(), upgrades));
    slack -= offers[chosen.back()].bytes;
  }
  std::ranges::stable_sort(upgrades, std::greater(), &Upgrade::worth);
  for (const auto& [group, offer, worth] : upgrades) {
    const int64_t more = groups[group][offer].bytes - groups[group][chosen[group]].bytes;
    if (more > slack) return Neighbourhood(groups, std::move(chosen), slack, worth).best();
    slack -= more;
    chosen[group] = offer;
  }
  return chosen;
}

}  // namespace bitpress
