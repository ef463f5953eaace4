#include "server/bigquery/rows/append_decoder.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "server/bigquery/errors.h"
#include "server/common/status.h"
#include "server/values/text.h"

namespace sluice::bigquery {
namespace {

uint32_t HighestId(const Fields& fields) {
  uint32_t highest = 0;
  for (const Field& field : fields)
    highest =
        std::max({highest, field.id, field.type == Type::kStruct ? HighestId(field.fields) : 0});
  return highest;
}

}  // namespace

bool AppendDecoder::IsOutdated() const {
  if (requires_nullable_) return true;
  const uint32_t newest = HighestId(table().fields);
  return std::ranges::none_of(bound_,
                              [&](const Column* column) { return column->field().id == newest; });
}

absl::StatusOr<Column*> AppendDecoder::Bind(Column& parent, std::string_view name, bool required) {
  const bool top = &parent == &root();
  Column* const column = top ? batch_.FindColumn(name) : parent.FindChild(name);
  if (column == nullptr) {
    extra_fields_.push_back(absl::StrCat(parent.path(), top ? "" : ".", Excerpt(name)));
  } else if (!bound_.insert(column).second) {
    return InvalidArgument("The writer schema has more than one field for column ", column->path(),
                           ".");
  } else if (required && column->field().mode == Mode::kNullable) {
    requires_nullable_ = true;
  }
  captures_changes_ |= batch_.IsPseudocolumn(column);
  return column;
}

absl::Status AppendDecoder::CheckBound(Column& record) {
  for (Column& column : record.children()) {
    if (column.field().default_value != nullptr) {
      with_default_.push_back(&column);
    } else if (column.field().mode == Mode::kRequired && !bound_.contains(&column)) {
      missing_required_.Update(InvalidArgument("Input schema is missing required field '",
                                               column.path(), "' of the BigQuery schema."));
    }
  }
  if (&record != &root()) return absl::OkStatus();
  if (!extra_fields_.empty()) return errors::ExtraFields(absl::StrJoin(extra_fields_, ","));
  // A DELETE needs only the key.
  return captures_changes_ ? absl::OkStatus() : missing_required_;
}

absl::Status AppendDecoder::ChooseDefaults(const MissingValues& missing) {
  absl::flat_hash_map<const Column*, bool> chosen;
  for (const auto& [name, use_default] : missing.use_default_by_column) {
    const Column* const column = batch_.FindColumn(name);
    if (column == nullptr) {
      return InvalidArgument("missing_value_interpretations names '", Excerpt(name),
                             "', which is not a top-level column of the table.");
    }
    chosen[column] = use_default;
  }
  defaulted_.clear();
  for (Column* column : with_default_) {
    if (!bound_.contains(column) || chosen.try_emplace(column, missing.use_default).first->second) {
      defaulted_.push_back(column);
    }
  }
  return absl::OkStatus();
}

bool AppendDecoder::NoteError(absl::Status error) {
  errors_.push_back({batch_.size() + std::ssize(errors_), std::move(error)});
  return errors_.size() < kMostRowErrors && !absl::IsResourceExhausted(errors_.back().status);
}

absl::StatusOr<DecodedRows> AppendDecoder::Decode(std::string_view rows,
                                                  const MissingValues& missing, absl::Time now) {
  RETURN_IF_ERROR(ChooseDefaults(missing));
  batch_.Start(now);
  errors_.clear();
  RETURN_IF_ERROR(AddRows(rows));
  if (errors_.empty()) return DecodedRows{batch_.Finish()};
  if (const absl::Status& last = errors_.back().status; absl::IsResourceExhausted(last)) {
    return InvalidArgument(last.message());
  }
  return DecodedRows{{}, std::move(errors_)};
}

}  // namespace sluice::bigquery
