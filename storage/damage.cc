#include "storage/damage.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>

#include <absl/functional/function_ref.h>
#include <absl/strings/numbers.h>
#include <crc32c/crc32c.h>
#include <rocksdb/env.h>
#include <rocksdb/sst_file_reader.h>
#include <rocksdb/wal_filter.h>

namespace sluice::storage {
namespace {

using rocksdb::Status;

// So that a start does not slow down with the data. Every block is checked when it is read, too.
constexpr uint64_t kMostTableBytesChecked = 64 << 20;

template <typename Number>
Number NumberAt(std::string_view bytes, size_t offset) {
  Number number = 0;
  std::memcpy(&number, bytes.data() + offset, sizeof(number));
  return number;
}

// A write-ahead log or a manifest. RocksDB's own reader cannot tell a bad record in the last block
// from the end of the file.
//   file := block*      block := fragment* padding      fragment := crc:le32 size:le16 type bytes
class RecordFile {
 public:
  explicit RecordFile(std::string_view bytes) : bytes_(bytes) {}

  // Calls `visit` with the first bytes of each whole record, and says whether the file is sound.
  bool Walk(absl::FunctionRef<void(std::string_view)> visit) const {
    std::string head;
    for (size_t at = 0; at + kHeader <= bytes_.size();) {
      if (RoomAt(at) < kHeader) {
        at += RoomAt(at);
        continue;
      }
      if (!IsIntact(at)) return IsUnfinishedWrite(at);
      const char type = TypeAt(at);
      if (type == kWhole || type == kFirst) head.clear();
      head += bytes_.substr(at + kHeader, std::min(SizeAt(at), kHeadBytes - head.size()));
      if (type == kWhole || type == kLast) visit(head);
      at += kHeader + SizeAt(at);
    }
    return true;
  }

  static constexpr size_t kHeadBytes = 12;

 private:
  static constexpr size_t kBlock = 32768;
  static constexpr size_t kHeader = 7;
  static constexpr char kWhole = 1;
  static constexpr char kFirst = 2;
  static constexpr char kLast = 4;

  static size_t RoomAt(size_t at) { return kBlock - at % kBlock; }
  size_t SizeAt(size_t at) const { return NumberAt<uint16_t>(bytes_, at + 4); }
  char TypeAt(size_t at) const { return bytes_[at + 6]; }
  size_t EndOf(size_t at) const { return at + kHeader + SizeAt(at); }

  bool HasHeader(size_t at) const {
    return TypeAt(at) >= kWhole && TypeAt(at) <= kLast && kHeader + SizeAt(at) <= RoomAt(at);
  }

  bool IsIntact(size_t at) const {
    if (EndOf(at) > bytes_.size()) return false;
    const uint32_t crc = crc32c::Crc32c(bytes_.data() + at + 6, SizeAt(at) + 1);
    return NumberAt<uint32_t>(bytes_, at) == (crc >> 15 | crc << 17) + 0xa282ead8;
  }

  // A crash leaves a fragment that is short, and a power cut may pad it with zeros or stale bytes.
  bool IsUnfinishedWrite(size_t at) const {
    const size_t written = bytes_.find_last_not_of('\0') + 1;
    if (HasHeader(at) ? EndOf(at) <= written : at == 0 && written >= kHeader) return false;
    for (size_t later = at + 1; later + kHeader <= written; ++later) {
      if (HasHeader(later) && IsIntact(later)) return false;
    }
    return true;
  }

  const std::string_view bytes_;
};

// Has a read-only database show what its manifest says, without the time that a replay takes.
class NoReplay final : public rocksdb::WalFilter {
 public:
  const char* Name() const override { return "NoReplay"; }
  WalProcessingOption LogRecord(const rocksdb::WriteBatch& /*batch*/,
                                rocksdb::WriteBatch* /*new_batch*/,
                                bool* /*batch_changed*/) const override {
    return WalProcessingOption::kStopReplay;
  }
};

class Inspection {
 public:
  Inspection(std::string folder, rocksdb::DBOptions options)
      : folder_(std::move(folder)), options_(std::move(options)) {}

  Status Run(const std::vector<rocksdb::ColumnFamilyDescriptor>& families) {
    Status status = List();
    if (!status.ok() || !established_) return status;
    if (logs_.empty()) return Status::Corruption("its write-ahead logs (*.log) are missing");
    status = ReadManifest(families);
    if (status.ok()) status = CheckLogs();
    return status.ok() ? CheckTables() : status;
  }

 private:
  Status List() {
    if (options_.env->FileExists(folder_).IsNotFound()) return Status::OK();
    std::vector<rocksdb::Env::FileAttributes> files;
    const Status listed = options_.env->GetChildrenFileAttributes(folder_, &files);
    for (const rocksdb::Env::FileAttributes& file : files) {
      const std::string& name = file.name;
      const std::filesystem::path path(name);
      uint64_t number = 0;
      const bool numbered = absl::SimpleAtoi(path.stem().string(), &number);
      const bool is_log = numbered && path.extension() == ".log";
      if (is_log) logs_[number] = name;
      if (numbered && path.extension() == ".sst") sizes_by_table_[name] = file.size_bytes;
      // The options are the last thing that a first start writes; it may have been killed before.
      established_ |= (name.starts_with("OPTIONS-") && !path.has_extension()) ||
                      (is_log && file.size_bytes > 0);
    }
    established_ |= !sizes_by_table_.empty();
    return listed;
  }

  Status Walk(const std::string& name, absl::FunctionRef<void(std::string_view)> visit) const {
    std::unique_ptr<rocksdb::RandomAccessFile> file;
    rocksdb::EnvOptions mapped;
    mapped.use_mmap_reads = true;
    uint64_t size = 0;
    rocksdb::Slice bytes;
    Status status = options_.env->GetFileSize(folder_ + "/" + name, &size);
    if (!status.ok() || size == 0) return status;
    status = options_.env->NewRandomAccessFile(folder_ + "/" + name, &file, mapped);
    if (status.ok()) status = file->Read(0, size, &bytes, nullptr);
    if (!status.ok() || RecordFile(bytes.ToStringView()).Walk(visit)) return status;
    return Status::Corruption(name + " has a bad record");
  }

  Status ReadManifest(const std::vector<rocksdb::ColumnFamilyDescriptor>& families) {
    NoReplay no_replay;
    rocksdb::DBOptions options = options_;
    options.create_if_missing = options.create_missing_column_families = false;
    options.listeners.clear();
    options.wal_filter = &no_replay;
    std::vector<rocksdb::ColumnFamilyHandle*> handles;
    std::unique_ptr<rocksdb::DB> db;
    Status status = rocksdb::DB::OpenForReadOnly(options, folder_, families, &handles, &db);
    if (status.IsCorruption() || (status.IsIOError() && !status.IsPathNotFound())) return status;
    if (!status.ok()) return Status::Corruption(status.ToString());
    db->GetLiveFilesMetaData(&live_tables_);
    db->GetIntProperty(rocksdb::DB::Properties::kMinLogNumberToKeep, &first_live_log_);
    last_sequence_ = db->GetLatestSequenceNumber();
    for (rocksdb::ColumnFamilyHandle* handle : handles) db->DestroyColumnFamilyHandle(handle);

    std::string current;
    status = rocksdb::ReadFileToString(options.env, folder_ + "/CURRENT", &current);
    return status.ok() ? Walk(current.substr(0, current.find('\n')), [](std::string_view) {})
                       : status;
  }

  // Writes are numbered without gaps, and each log goes on where the one before it ends.
  //   record := first_sequence:le64 count:le32 change*
  Status CheckLogs() {
    uint64_t next = last_sequence_ + 1;
    for (auto log = logs_.lower_bound(first_live_log_); log != logs_.end(); ++log) {
      std::optional<bool> follows;
      Status status = Walk(log->second, [&](std::string_view head) {
        if (head.size() < RecordFile::kHeadBytes) return;
        if (!follows) follows = NumberAt<uint64_t>(head, 0) <= next;
        next = NumberAt<uint64_t>(head, 0) + NumberAt<uint32_t>(head, 8);
      });
      if (!status.ok()) return status;
      if (follows == false)
        return Status::Corruption("the changes that came before " + log->second + " are missing");
    }
    last_sequence_ = std::max(last_sequence_, next - 1);
    return Status::OK();
  }

  Status CheckTables() {
    const rocksdb::Options options(options_, {});
    std::ranges::sort(live_tables_, {}, &rocksdb::LiveFileMetaData::size);
    uint64_t bytes = 0;
    for (const rocksdb::LiveFileMetaData& table : live_tables_) {
      const std::string& name = table.relative_filename;
      const auto found = sizes_by_table_.extract(name);
      if (found.empty() || found.mapped() != table.size)
        return Status::Corruption(name + " is missing or has the wrong size");
      bytes += table.size;
      if (bytes > kMostTableBytesChecked) continue;
      rocksdb::SstFileReader reader(options);
      Status status = reader.Open(folder_ + "/" + name);
      if (status.ok()) status = reader.VerifyChecksum();
      if (!status.ok()) return status;
    }
    // A crash leaves tables that the manifest lacks, but what they hold is elsewhere too.
    for (const auto& [name, size] : sizes_by_table_) {
      rocksdb::SstFileReader reader(options);
      if (!reader.Open(folder_ + "/" + name).ok()) continue;
      const auto properties = reader.GetTableProperties();
      if (properties->HasKeyLargestSeqno() && properties->key_largest_seqno > last_sequence_)
        return Status::Corruption("its manifest ends before " + name + " was written");
    }
    return Status::OK();
  }

  const std::string folder_;
  const rocksdb::DBOptions options_;
  bool established_ = false;
  std::map<uint64_t, std::string> logs_;
  std::map<std::string, uint64_t> sizes_by_table_;
  std::vector<rocksdb::LiveFileMetaData> live_tables_;
  uint64_t first_live_log_ = 0;
  uint64_t last_sequence_ = 0;
};

}  // namespace

Status CheckForDamage(const std::string& folder, rocksdb::DBOptions options,
                      const std::vector<rocksdb::ColumnFamilyDescriptor>& families) {
  return Inspection(folder, std::move(options)).Run(families);
}

}  // namespace sluice::storage
