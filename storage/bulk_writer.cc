#include "storage/bulk_writer.h"

#include <utility>

#include "server/common/log.h"
#include "server/common/status.h"

namespace sluice::storage {
namespace {

// Other writers wait while a batch goes into the log.
constexpr size_t kBytesPerWrite = 1 << 20;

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

absl::Status BulkWriter::Put(std::string_view key, std::string value) {
  unwritten_bytes_ += key.size() + value.size();
  batch_.Put(key, std::move(value));
  return unwritten_bytes_ < kBytesPerWrite ? absl::OkStatus() : Flush();
}

absl::Status BulkWriter::PutBorrowed(std::string_view key, std::string_view value) {
  unwritten_bytes_ += key.size() + value.size();
  batch_.PutBorrowed(key, value);
  return unwritten_bytes_ < kBytesPerWrite ? absl::OkStatus() : Flush();
}

absl::Status BulkWriter::Flush() {
  unwritten_bytes_ = 0;
  return store_.Write(std::exchange(batch_, {}));
}

Provisional::~Provisional() {
  for (const Key& note : notes_) {
    if (const absl::Status swept = SweepNoted(store_, note.All()); !swept.ok())
      log::Error(swept.message());
  }
}

absl::Status Provisional::SweepAll(Store& store) { return SweepNoted(store, NoteKey("").All()); }

absl::Status Provisional::Claim(const KeyRange& range) {
  const Key& note = notes_.emplace_back(NoteKey(range.begin));
  commit_.Delete(note);
  return store_.Put(note, range.end);
}

void Provisional::StageCommit(Batch& batch) const {
  for (const Key& note : notes_) batch.Delete(note);
}

}  // namespace sluice::storage
