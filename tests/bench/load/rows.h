#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tests/bench/load/load.h"

namespace arrow {
class Schema;
}

// The rows of every BigQuery workload, in each encoding. Rows are numbered from 0, and each of
// their values follows from that id.
namespace sluice::bench {

// Sets the columns and their nesting, which Arrow and insertAll rows cannot have, for all that
// follows. The column `bucket` holds the id modulo the number of partitions.
void SetRowShape(const Shape& shape);

struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;

  int64_t operator[](int64_t index) const { return first + index * step; }
};

// The table's schema, as REST has it.
std::string SchemaJson();

// A serialized DescriptorProto, and the serialized ProtoRows that it describes.
std::string RowDescriptor();
std::string ProtoRows(const RowRange& rows);

// Arrow IPC messages.
std::string ArrowSchemaMessage();
std::string ArrowBatchMessage(const RowRange& rows);

std::string InsertAllBody(const RowRange& rows);

// A row as tabledata.list gives it.
using Cells = std::vector<std::string_view>;

// Checks that rows read back are those of a range, each once and with every value right.
class RowChecker {
 public:
  explicit RowChecker(const RowRange& expected) : expected_(expected), seen_(expected.count) {}

  void CheckRow(const Cells& cells);

  void SetArrowSchema(std::string_view message);
  void CheckArrowBatch(std::string_view message);

  void CheckComplete() const;

 private:
  void Record(int64_t id);

  RowRange expected_;
  std::vector<bool> seen_;
  int64_t count_ = 0;
  std::shared_ptr<arrow::Schema> arrow_schema_;
};

}  // namespace sluice::bench
