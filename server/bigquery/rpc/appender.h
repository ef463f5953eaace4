#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>
#include <absl/status/statusor.h>

#include "server/bigquery/catalog/catalog.h"
#include "server/bigquery/rows/append_decoder.h"

namespace sluice::bigquery {

// An AppendRowsRequest, pointing into its bytes so that the rows are never copied.
struct AppendRequest {
  enum class Format { kNone, kProto, kArrow };

  static absl::StatusOr<AppendRequest> Parse(std::string_view bytes);

  size_t size = 0;
  std::string_view stream;
  std::optional<int64_t> offset;
  Format format = Format::kNone;
  std::string_view writer_schema;
  std::string_view rows;
  std::optional<bool> missing_means_default;
  std::vector<std::pair<std::string, bool>> missing_means_default_by_column;
};

// Which connection may append to each created stream: the latest to have started. Thread-safe.
class StreamOwners {
 public:
  void Claim(uint64_t stream, const void* connection);
  bool Owns(uint64_t stream, const void* connection);
  void Release(uint64_t stream, const void* connection);

 private:
  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, const void*> connection_by_stream_;
};

// What one AppendRows connection remembers from request to request, and does with each.
class Appender {
 public:
  Appender(Catalog& catalog, std::shared_ptr<StreamOwners> owners)
      : catalog_(catalog), owners_(std::move(owners)) {}
  Appender(const Appender&) = delete;
  ~Appender();

  // Takes up the request's stream and schema. An error ends the call.
  absl::Status Prepare(const AppendRequest& request);
  // That of the prepared request.
  const TableName& table() const { return current_->name.table; }
  // Whether the prepared request could hold up an I/O thread.
  bool IsSlow(const AppendRequest& request) const;
  // Gives the serialized response, which may hold an error, or an error that ends the call.
  absl::StatusOr<std::string> Append(const AppendRequest& request);

 private:
  struct Destination {
    std::string spelling;
    StreamName name;
    std::shared_ptr<Table> table;
    uint64_t announced_schema_version = 0;
    bool has_appended = false;
    AppendRequest::Format format = AppendRequest::Format::kNone;
    std::string writer_schema;
    std::unique_ptr<AppendDecoder> decoder;
    size_t largest_request = 0;
    std::optional<bool> changes_rows;  // Whether it has sent UPSERT and DELETE, or plain inserts.
  };

  absl::Status SwitchTo(std::string_view stream);
  absl::Status UseSchema(const AppendRequest& request);
  absl::Status CheckTable() const;
  void ReleaseMemory(size_t request_size);
  absl::StatusOr<std::optional<int64_t>> Store(const AppendRequest& request,
                                               std::vector<RowError>& row_errors);
  absl::StatusOr<NewRows> Decode(const AppendRequest& request, absl::Time now,
                                 std::vector<RowError>& row_errors);
  bool ShouldAnnounceSchema();
  std::vector<RowError> CheckChangeTypes(const NewRows& rows) const;

  Catalog& catalog_;
  const std::shared_ptr<StreamOwners> owners_;
  absl::node_hash_map<std::string, Destination> destinations_;
  Destination* current_ = nullptr;
  size_t kept_bytes_ = 0;
  bool missing_means_default_ = false;
};

}  // namespace sluice::bigquery
