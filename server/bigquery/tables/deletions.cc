#include "server/bigquery/tables/deletions.h"

#include <algorithm>

#include "server/common/status.h"

namespace sluice::bigquery {
namespace {

constexpr int64_t kPageRows = 8192;

keys::Key Pages(const keys::Key& replaced) { return replaced.Number(uint64_t{1} << 63); }

}  // namespace

absl::Status AddDeletions(const View& view, int64_t begin, int64_t end,
                          std::vector<Replacement>& found) {
  if (view.progress.mutations() == 0 || begin >= end) return absl::OkStatus();
  const int64_t before = std::ssize(found);
  RETURN_IF_ERROR(view.store->ForEach(
      Pages(view.Replaced()).Between(begin / kPageRows, (end - 1) / kPageRows + 1),
      [&](std::string_view key, std::string_view bits) {
        const int64_t first = static_cast<int64_t>(keys::Key::LastNumber(key)) * kPageRows;
        for (int64_t row = std::max(begin, first); row < std::min(end, first + kPageRows); ++row) {
          if ((bits[(row - first) / 8] >> row % 8 & 1) != 0) found.push_back({row, kByDml});
        }
        return absl::OkStatus();
      }));
  std::ranges::inplace_merge(found, found.begin() + before, {}, &Replacement::row);
  return absl::OkStatus();
}

void RowMask::Add(int64_t row) {
  std::string& bits = bits_by_page_.try_emplace(row / kPageRows, kPageRows / 8, '\0').first->second;
  char& byte = bits[row % kPageRows / 8];
  byte = static_cast<char>(byte | 1 << row % 8);
}

absl::Status RowMask::Stage(const Table& table, bool deleted, storage::Batch& batch) const {
  const std::string blank(kPageRows / 8, '\0');
  for (const auto& [page, mask] : bits_by_page_) {
    const keys::Key key = Pages(keys::Replaced(table.id())).Number(page);
    ASSIGN_OR_RETURN(const auto stored, table.environment().store.Get(key));
    std::string bits = stored.value_or(blank);
    std::ranges::transform(bits, mask, bits.begin(), [deleted](char old, char chosen) {
      return static_cast<char>(deleted ? old | chosen : old & ~chosen);
    });
    bits == blank ? batch.Delete(key) : batch.Put(key, std::move(bits));
  }
  return absl::OkStatus();
}

}  // namespace sluice::bigquery
