#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "server/bigquery/rows/row_batch.h"

namespace sluice::bigquery {

// Turns JSON objects into rows. A column that an object leaves out takes its default.
class JsonDecoder {
 public:
  // In insertAll, a number is a TIMESTAMP's seconds, and there are no pseudocolumns. In a
  // subscription, it is what it is in protobuf rows: days, microseconds or a packed civil time.
  // In a load, a JSON column takes any value as it stands, and `put_text` reads the strings and
  // the timestamps of other columns.
  enum class Dialect { kInsertAll, kSubscription, kLoad };
  using PutText = std::function<absl::Status(Column&, int64_t slot, std::string_view text)>;

  JsonDecoder(RowBatch& batch, Dialect dialect, bool ignore_unknown_fields,
              PutText put_text = nullptr);
  ~JsonDecoder();

  // Fills the row that the batch is adding.
  absl::Status Fill(std::string_view object, int64_t slot);

 private:
  class Walker;
  std::unique_ptr<Walker> walker_;
};

// The body of tabledata.insertAll, with its rows still as text.
struct InsertAllRequest {
  struct Row {
    std::string insert_id;
    std::string_view json;  // Points into `body`.
  };

  static absl::StatusOr<InsertAllRequest> Parse(std::string_view text);

  std::vector<char> body;
  std::vector<Row> rows;
  bool skip_invalid_rows = false;
  bool ignore_unknown_values = false;
  std::string template_suffix;
};

}  // namespace sluice::bigquery
