#include "storage/archive.h"

#include <algorithm>

#include "server/common/status.h"

namespace sluice::storage {
namespace {

Key ArchiveKey(uint64_t archive) { return Key::Bulk("sa").Number(archive); }
Key DefinitionsKey(uint64_t archive) { return ArchiveKey(archive).Number(0); }
Key ContentsKey(uint64_t archive) { return ArchiveKey(archive).Number(1); }
std::string_view OriginalKey(std::string_view archived) { return Key::TextAfter(archived, 2); }
}  // namespace

uint64_t Copies::NewId(uint64_t old_id) const {
  const auto found = std::ranges::lower_bound(old_ids, old_id);
  return found != old_ids.end() && *found == old_id ? first_id + (found - old_ids.begin()) : old_id;
}

void StageArchiveDeletion(uint64_t archive, Batch& batch) {
  batch.DeleteRange(ArchiveKey(archive).All());
}

absl::StatusOr<uint64_t> PackArchive(const Reader& from, const Holdings& holdings,
                                     Provisional& provisional) {
  Store& store = provisional.store();
  ASSIGN_OR_RETURN(const uint64_t archive, store.NewId());
  RETURN_IF_ERROR(provisional.Claim(ArchiveKey(archive).All()));
  BulkWriter writer(store);
  const auto copy = [&](const std::vector<KeyRange>& ranges, const Key& section) {
    for (const KeyRange& range : ranges) {
      RETURN_IF_ERROR(from.ForEach(range, [&](std::string_view key, std::string_view value) {
        return writer.Put(section.Text(key), std::string(value));
      }));
    }
    return writer.Flush();
  };
  RETURN_IF_ERROR(copy(holdings.definitions, DefinitionsKey(archive)));
  RETURN_IF_ERROR(copy(holdings.contents, ContentsKey(archive)));
  return archive;
}

absl::StatusOr<Copies> UnpackArchive(uint64_t archive, Provisional& provisional) {
  Store& store = provisional.store();
  Copies copies;
  std::vector<uint64_t>& ids = copies.old_ids;
  RETURN_IF_ERROR(
      store.ForEach(DefinitionsKey(archive).All(), [&](std::string_view key, std::string_view) {
        ids.push_back(Key::NumberAt(OriginalKey(key), 0));
        return absl::OkStatus();
      }));
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  ASSIGN_OR_RETURN(copies.first_id, store.NewIds(ids.size()));
  const auto new_key = [&](std::string_view archived) {
    const std::string_view original = OriginalKey(archived);
    return Key::WithOwner(original, copies.NewId(Key::NumberAt(original, 0)));
  };

  RETURN_IF_ERROR(store.ForEach(DefinitionsKey(archive).All(),
                                [&](std::string_view key, std::string_view value) {
                                  copies.definitions.emplace(new_key(key), value);
                                  provisional.commit().Put(new_key(key), std::string(value));
                                  return absl::OkStatus();
                                }));
  BulkWriter writer(store);
  KeyRange claimed;
  RETURN_IF_ERROR(
      store.ForEach(ContentsKey(archive).All(), [&](std::string_view key, std::string_view value) {
        const Key copy = new_key(key);
        if (std::string_view(copy) >= claimed.end)
          RETURN_IF_ERROR(provisional.Claim(claimed = Key::KindOf(copy).Of(copies.ids())));
        return writer.Put(copy, std::string(value));
      }));
  RETURN_IF_ERROR(writer.Flush());
  return copies;
}

}  // namespace sluice::storage
