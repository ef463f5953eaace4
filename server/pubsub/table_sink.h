#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "storage/store.h"

namespace sluice::pubsub {

// All that BigQuery subscriptions know of tables. Thread-safe.
class TableSink {
 public:
  struct Column {
    enum class Mode { kNullable, kRequired, kRepeated };

    std::string name;
    std::string_view type;  // As the REST API spells it: INTEGER, RECORD and so on.
    Mode mode = Mode::kNullable;
    bool has_default = false;
    std::vector<Column> fields;
  };

  // One append, as to the table's default stream.
  class Append {
   public:
    virtual ~Append() = default;

    virtual std::vector<Column> columns() const = 0;

    // Adds a row given as a JSON object, in which a table with a primary key also takes
    // _CHANGE_TYPE and _CHANGE_SEQUENCE_NUMBER. A refused row leaves the others as they were.
    virtual absl::Status Add(std::string_view row) = 0;
    // Writes the rows and `batch` together. Pub/Sub is locked meanwhile, so Add does the slow work.
    virtual absl::Status Commit(storage::Batch batch) = 0;
  };

  virtual ~TableSink() = default;

  // NOT_FOUND if there is no such table. It may load BigQuery, so it belongs on a worker.
  virtual absl::StatusOr<std::unique_ptr<Append>> Begin(std::string_view project,
                                                        std::string_view dataset,
                                                        std::string_view table,
                                                        bool drop_unknown_fields) = 0;
};

}  // namespace sluice::pubsub
