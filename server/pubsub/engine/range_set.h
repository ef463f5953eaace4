#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <absl/container/btree_map.h>

namespace sluice::pubsub {

// A message's place in its topic's log, counted from 0.
using Position = uint64_t;

// The positions from `begin` up to, but not including, `end`.
struct Range {
  Position begin = 0;
  Position end = 0;

  static Range Only(Position position) { return {position, position + 1}; }
  bool empty() const { return begin >= end; }
  bool operator==(const Range&) const = default;
};

inline void SortAndDeduplicate(std::vector<Position>& positions) {
  std::ranges::sort(positions);
  positions.erase(std::ranges::unique(positions).begin(), positions.end());
}

// Calls `visit` with each run of consecutive positions.
template <typename Visitor>
void ForEachRun(std::span<const Position> positions, Visitor visit) {
  for (size_t next = 0; next < positions.size();) {
    Range run = Range::Only(positions[next++]);
    for (; next < positions.size() && positions[next] == run.end; ++next) ++run.end;
    visit(run);
  }
}

// A set of positions, held as ranges that neither overlap nor touch.
class RangeSet {
 public:
  using EndByBegin = absl::btree_map<Position, Position>;

  // Add calls `touched(begin, existed)` for each range that it makes, changes or erases.
  struct Unobserved {
    void operator()(Position /*begin*/, bool /*existed*/) const {}
  };

  static RangeSet Before(Position position) {
    RangeSet positions;
    positions.Add({0, position});
    return positions;
  }

  // Gives the range that now holds `range`.
  template <typename Observer = Unobserved>
  Range Add(Range range, Observer touched = {}) {
    if (range.empty()) return range;
    auto next = ranges_.upper_bound(range.begin);
    const bool joins = next != ranges_.begin() && std::prev(next)->second >= range.begin;
    if (joins) {
      const auto& [begin, end] = *std::prev(next);
      if (end >= range.end) return {begin, end};
      range.begin = begin;
    }
    for (; next != ranges_.end() && next->first <= range.end; next = ranges_.erase(next)) {
      touched(next->first, true);
      range.end = std::max(range.end, next->second);
    }
    touched(range.begin, joins);
    if (joins) {
      std::prev(next)->second = range.end;
    } else {
      ranges_.emplace_hint(next, range.begin, range.end);
    }
    return range;
  }

  void Remove(Range range) {
    if (range.empty()) return;
    Position last_end = 0;
    auto next = ranges_.lower_bound(range.begin);
    if (next != ranges_.begin() && std::prev(next)->second > range.begin) {
      last_end = std::exchange(std::prev(next)->second, range.begin);
    }
    for (; next != ranges_.end() && next->first < range.end; next = ranges_.erase(next)) {
      last_end = next->second;
    }
    if (last_end > range.end) ranges_.emplace_hint(next, range.end, last_end);
  }

  // The first position at or after `position` that is not in the set.
  Position NextMissing(Position position) const {
    const auto next = ranges_.upper_bound(position);
    return next == ranges_.begin() ? position : std::max(position, std::prev(next)->second);
  }
  // The start of the first range after `position`, or the greatest position if there is none.
  Position NextPresent(Position position) const {
    const auto next = ranges_.upper_bound(position);
    return next == ranges_.end() ? UINT64_MAX : next->first;
  }
  bool Contains(Position position) const { return NextMissing(position) != position; }

  // How many positions before `end` are not in the set, which has none from there on.
  uint64_t CountMissing(Position end) const {
    for (const auto& [first, after] : ranges_) end -= after - first;
    return end;
  }

  bool empty() const { return ranges_.empty(); }
  Range front() const { return {ranges_.begin()->first, ranges_.begin()->second}; }
  const EndByBegin& ranges() const { return ranges_; }

 private:
  EndByBegin ranges_;
};

}  // namespace sluice::pubsub
