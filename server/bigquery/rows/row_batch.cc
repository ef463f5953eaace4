#include "server/bigquery/rows/row_batch.h"

#include <algorithm>

#include <absl/random/random.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <arrow/array/data.h>

#include "server/bigquery/limits.h"
#include "server/bigquery/rows/block.h"
#include "server/bigquery/schema/expression.h"
#include "server/common/status.h"
#include "server/values/text.h"

namespace sluice::bigquery {
namespace {

const Field kChangeType{0, "_CHANGE_TYPE", Type::kString};
const Field kSequenceNumber{0, "_CHANGE_SEQUENCE_NUMBER", Type::kString};

absl::BitGen& Random() {
  thread_local absl::BitGen generator;
  return generator;
}

std::string NewUuid() {
  const auto high = absl::Uniform<uint64_t>(Random());
  const auto low = absl::Uniform<uint64_t>(Random());
  return absl::StrFormat("%08x-%04x-4%03x-%04x-%012x", high >> 32, high >> 16 & 0xffff,
                         high & 0xfff, 0x8000 | low >> 50, low & 0xffff'ffff'ffff);
}

// Pads each section to 16 digits, so that the text compares as the numbers do.
std::optional<std::string> ParseSequenceNumber(std::string_view text) {
  constexpr size_t kDigits = 16;
  std::string sequence;
  for (const std::string_view section : absl::StrSplit(text, '/')) {
    if (section.empty() || section.size() > kDigits || sequence.size() == 4 * kDigits ||
        !std::ranges::all_of(section, absl::ascii_isxdigit)) {
      return std::nullopt;
    }
    sequence.append(kDigits - section.size(), '0').append(absl::AsciiStrToLower(section));
  }
  return sequence;
}

}  // namespace

RowBatch::RowBatch(std::shared_ptr<const TableDefinition> table)
    : table_(std::move(table)),
      root_field_{.fields = table_->fields},
      root_(root_field_, "", cells_, true),
      change_type_(kChangeType, kChangeType.name, cells_),
      sequence_number_(kSequenceNumber, kSequenceNumber.name, cells_),
      finished_(std::make_unique<arrow::ArraySpan>()) {}

RowBatch::~RowBatch() = default;

Column* RowBatch::FindColumn(std::string_view name) {
  if (Column* column = root_.FindChild(name)) return column;
  if (table_->primary_key.empty()) return nullptr;
  if (absl::EqualsIgnoreCase(name, kChangeType.name)) return &change_type_;
  return absl::EqualsIgnoreCase(name, kSequenceNumber.name) ? &sequence_number_ : nullptr;
}

void RowBatch::Start(absl::Time now) {
  Truncate(0);
  size_ = cells_ = 0;
  now_ = now;
  const Partitioning& partitioning = table_->partitioning;
  if (partitioning.by_time() && partitioning.column) {
    const int64_t today = FloorDivide(absl::ToUnixMicros(now), kMicrosPerDay);
    root_.FindChild(partitioning.column->name)
        ->LimitDays(today - limits::kPartitionDaysBack, today + limits::kPartitionDaysAhead);
  }
}

bool RowBatch::AddColumns(int64_t count, absl::FunctionRef<bool(int64_t)> fill) {
  const int64_t cells_before = cells_;
  bool added = true;
  for (int64_t row = 0; row < count && added; ++row) added = root_.OpenRecord(size_ + row).ok();
  if (added && fill(size_) && root_.IsComplete(size_ + count)) {
    size_ += count;
    return true;
  }
  Truncate(size_);
  cells_ = cells_before;
  return false;
}

absl::Status RowBatch::CloseRow() {
  if (!change_type_.Has(size_) && !sequence_number_.Has(size_)) return root_.CloseRecord(size_);

  Change change;
  const std::string_view type = change_type_.Has(size_) ? change_type_.LastString() : "INSERT";
  if (absl::EqualsIgnoreCase(type, "UPSERT")) {
    change.kind = Change::Kind::kUpsert;
  } else if (absl::EqualsIgnoreCase(type, "DELETE")) {
    change.kind = Change::Kind::kDelete;
  } else if (!absl::EqualsIgnoreCase(type, "INSERT")) {
    return change_type_.Invalid(
        absl::StrCat("The given value is not a valid CHANGE_TYPE: '", Excerpt(type), "'"));
  }
  if (sequence_number_.Has(size_)) {
    auto sequence = ParseSequenceNumber(sequence_number_.LastString());
    if (!sequence) {
      return sequence_number_.Invalid(absl::StrCat(
          "Expected 1 to 4 sections of 1 to 16 hexadecimal digits, separated by '/', but got '",
          Excerpt(sequence_number_.LastString()), "'"));
    }
    change.sequence = *std::move(sequence);
  }
  if (change.kind != Change::Kind::kDelete) RETURN_IF_ERROR(root_.CloseRecord(size_));
  if (change.kind == Change::Kind::kInsert) return absl::OkStatus();
  for (const Field& key : table_->primary_key) {
    const Column& column = *root_.FindChild(key.name);
    if (key.mode == Mode::kRequired && !column.Has(size_)) return column.Invalid("Missing key");
  }
  changes_.resize(size_);
  changes_.push_back(std::move(change));
  return absl::OkStatus();
}

absl::Status RowBatch::PutDefault(Column& column) {
  if (column.Has(size_)) return absl::OkStatus();
  return Evaluate(*column.field().default_value, column, size_);
}

absl::Status RowBatch::Evaluate(const Expression& expression, Column& column, int64_t slot) {
  switch (expression.kind) {
    case Expression::Kind::kNull:
      return absl::OkStatus();
    case Expression::Kind::kLiteral:
      return column.PutText(slot, expression.text);
    case Expression::Kind::kUuid:
      return column.PutText(slot, NewUuid());
    case Expression::Kind::kRandom:
      return column.PutDouble(slot, absl::Uniform(Random(), 0.0, 1.0));
    case Expression::Kind::kList:
      RETURN_IF_ERROR(column.Charge(std::ssize(expression.parts)));
      for (const Expression& part : expression.parts) {
        RETURN_IF_ERROR(Evaluate(part, column.element(), column.AddElement(slot)));
      }
      return absl::OkStatus();
    case Expression::Kind::kStruct:
      RETURN_IF_ERROR(column.OpenRecord(slot));
      for (size_t i = 0; i < expression.parts.size(); ++i) {
        RETURN_IF_ERROR(Evaluate(expression.parts[i], column.children()[i], slot));
      }
      return column.CloseRecord(slot);
    case Expression::Kind::kNow:
      break;
  }
  if (expression.type == Type::kTimestamp) return column.PutInteger(slot, absl::ToUnixMicros(now_));
  const int offset = ParseTimeZone(expression.text)->At(now_).offset;
  const int64_t micros = absl::ToUnixMicros(now_) + offset * kMicrosPerSecond;
  const int64_t day = FloorDivide(micros, kMicrosPerDay);
  if (column.field().type == Type::kDate) return column.PutInteger(slot, day);
  if (expression.type == Type::kDate) return column.PutMicros(slot, day * kMicrosPerDay);
  return column.PutMicros(slot, expression.type == Type::kTime ? micros % kMicrosPerDay : micros);
}

void RowBatch::Truncate(int64_t size) {
  for (Column* column : {&root_, &change_type_, &sequence_number_}) column->Truncate(size);
  if (std::ssize(changes_) > size) changes_.resize(size);
}

NewRows RowBatch::Finish() {
  NewRows rows{.count = size_};
  if (size_ == 0) return rows;
  root_.Finish(size_, *finished_);
  // Requests tend to be alike, so this mostly saves the copies of growing.
  rows.block.reserve(last_block_size_ + last_block_size_ / 8 + 64);
  for (size_t i = 0; i < table_->fields.size(); ++i) {
    rows.billed_bytes +=
        AppendColumn(rows.block, table_->fields[i], finished_->child_data[i], 0, size_);
  }
  last_block_size_ = rows.block.size();
  if (!changes_.empty()) changes_.resize(size_);
  rows.changes = std::exchange(changes_, {});
  return rows;
}

}  // namespace sluice::bigquery
