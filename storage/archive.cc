#include "storage/archive.h"

#include <algorithm>
#include <utility>

#include "server/common/log.h"
#include "server/common/status.h"

namespace sluice::storage {
namespace {

// Other writers wait while a batch goes into the log.
constexpr size_t kBytesPerWrite = 1 << 20;

Key ArchiveKey(uint64_t archive) { return Key::Bulk("sa").Number(archive); }
Key DefinitionsKey(uint64_t archive) { return ArchiveKey(archive).Number(0); }
Key ContentsKey(uint64_t archive) { return ArchiveKey(archive).Number(1); }
std::string_view OriginalKey(std::string_view archived) { return Key::TextAfter(archived, 2); }
Key NoteKey(std::string_view begin) { return Key::Meta("su").Text(begin); }

absl::Status SweepNoted(Store& store, KeyRange notes) {
  Batch batch;
  RETURN_IF_ERROR(store.ForEach(std::move(notes), [&](std::string_view key, std::string_view end) {
    batch.DeleteRange({std::string(Key::TextAfter(key, 0)), std::string(end)});
    batch.Delete(key);
    return absl::OkStatus();
  }));
  return store.Write(batch);
}

}  // namespace

uint64_t Copies::NewId(uint64_t old_id) const {
  const auto found = std::ranges::lower_bound(old_ids, old_id);
  return found != old_ids.end() && *found == old_id ? first_id + (found - old_ids.begin()) : old_id;
}

absl::Status BulkWriter::Put(std::string_view key, std::string value) {
  unwritten_bytes_ += key.size() + value.size();
  batch_.Put(key, std::move(value));
  return unwritten_bytes_ < kBytesPerWrite ? absl::OkStatus() : Flush();
}

absl::Status BulkWriter::Flush() {
  unwritten_bytes_ = 0;
  return store_.Write(std::exchange(batch_, {}));
}

Archiver::~Archiver() {
  for (const Key& note : notes_) {
    if (const absl::Status swept = SweepNoted(store_, note.All()); !swept.ok())
      log::Error(swept.message());
  }
}

absl::Status Archiver::SweepUnfinished(Store& store) {
  return SweepNoted(store, NoteKey("").All());
}

void Archiver::StageDeletion(uint64_t archive, Batch& batch) {
  batch.DeleteRange(ArchiveKey(archive).All());
}

absl::Status Archiver::Claim(const KeyRange& range) {
  const Key& note = notes_.emplace_back(NoteKey(range.begin));
  commit_.Delete(note);
  return store_.Put(note, range.end);
}

absl::StatusOr<uint64_t> Archiver::Pack(const Reader& from, const Holdings& holdings) {
  ASSIGN_OR_RETURN(const uint64_t archive, store_.NewId());
  RETURN_IF_ERROR(Claim(ArchiveKey(archive).All()));
  BulkWriter writer(store_);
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

absl::StatusOr<Copies> Archiver::Unpack(uint64_t archive) {
  Copies copies;
  std::vector<uint64_t>& ids = copies.old_ids;
  RETURN_IF_ERROR(
      store_.ForEach(DefinitionsKey(archive).All(), [&](std::string_view key, std::string_view) {
        ids.push_back(Key::NumberAt(OriginalKey(key), 0));
        return absl::OkStatus();
      }));
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  ASSIGN_OR_RETURN(copies.first_id, store_.NewIds(ids.size()));
  const auto new_key = [&](std::string_view archived) {
    const std::string_view original = OriginalKey(archived);
    return Key::WithOwner(original, copies.NewId(Key::NumberAt(original, 0)));
  };

  RETURN_IF_ERROR(store_.ForEach(DefinitionsKey(archive).All(),
                                 [&](std::string_view key, std::string_view value) {
                                   copies.definitions.emplace(new_key(key), value);
                                   commit_.Put(new_key(key), std::string(value));
                                   return absl::OkStatus();
                                 }));
  BulkWriter writer(store_);
  KeyRange claimed;
  RETURN_IF_ERROR(
      store_.ForEach(ContentsKey(archive).All(), [&](std::string_view key, std::string_view value) {
        const Key copy = new_key(key);
        if (std::string_view(copy) >= claimed.end)
          RETURN_IF_ERROR(Claim(claimed = Key::KindOf(copy).Of(copies.ids())));
        return writer.Put(copy, std::string(value));
      }));
  RETURN_IF_ERROR(writer.Flush());
  return copies;
}

}  // namespace sluice::storage
