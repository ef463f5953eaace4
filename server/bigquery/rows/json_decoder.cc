#include "server/bigquery/rows/json_decoder.h"

#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <nlohmann/json.hpp>
#include <simdjson.h>

#include "server/bigquery/limits.h"
#include "server/common/status.h"
#include "server/values/documents.h"
#include "server/values/text.h"

namespace sluice::bigquery {
namespace {

// The on-demand parser is the one that leaves a number's digits alone, which decimals need.
namespace json = simdjson::ondemand;

[[gnu::cold, gnu::noinline]] absl::Status InvalidJson(simdjson::error_code error) {
  return InvalidArgument("Invalid JSON: ", simdjson::error_message(error));
}

[[gnu::always_inline]] inline absl::Status Checked(simdjson::error_code error) {
  return error == simdjson::SUCCESS ? absl::OkStatus() : InvalidJson(error);
}

// Keys are short, and a call of memchr costs more than it saves.
bool HasEscape(std::string_view key) {
  bool found = false;
  for (const char c : key) found |= c == '\\';
  return found;
}

// Calls `visit(key, value)` for each member of an object.
template <typename Visit>
absl::Status ForEachMember(json::value value, Visit visit) {
  json::object object;
  RETURN_IF_ERROR(Checked(value.get(object)));
  for (auto member : object) {
    RETURN_IF_ERROR(Checked(member.error()));
    json::field& field = member.value_unsafe();  // Copying it costs a tenth of a row.
    std::string_view key = field.escaped_key();
    if (HasEscape(key)) RETURN_IF_ERROR(Checked(field.unescaped_key().get(key)));
    RETURN_IF_ERROR(visit(key, field.value()));
  }
  return absl::OkStatus();
}

template <typename Visit>
absl::Status ForEachElement(json::value value, Visit visit) {
  json::array array;
  RETURN_IF_ERROR(Checked(value.get(array)));
  for (auto element : array) {
    json::value inner;
    RETURN_IF_ERROR(Checked(element.get(inner)));
    RETURN_IF_ERROR(visit(inner));
  }
  return absl::OkStatus();
}

// Calls `visit` for each member of the object that `text` must be. `padded` receives its copy.
template <typename Visit>
absl::Status ForEachTopMember(json::parser& parser, std::string_view text,
                              std::vector<char>& padded, Visit visit) {
  padded.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  padded.assign(text.begin(), text.end());
  padded.resize(text.size() + simdjson::SIMDJSON_PADDING);
  json::document document;
  RETURN_IF_ERROR(Checked(parser.iterate(padded.data(), text.size(), padded.size()).get(document)));
  json::value root;
  if (!absl::StripLeadingAsciiWhitespace(text).starts_with('{')) {
    return InvalidArgument("Invalid JSON: expected an object.");
  }
  RETURN_IF_ERROR(Checked(document.get_value().get(root)));
  RETURN_IF_ERROR(ForEachMember(root, visit));
  return Checked(document.at_end() ? simdjson::SUCCESS : simdjson::TRAILING_CONTENT);
}

[[gnu::always_inline]] inline bool IsNull(json::value& value) {
  bool null = false;
  json::json_type type{};
  return value.type().get(type) == simdjson::SUCCESS && type == json::json_type::null &&
         value.is_null().get(null) == simdjson::SUCCESS && null;
}

// The parser checks only what it is asked to read.
absl::Status CheckSyntax(json::value value) {
  std::string_view text;
  RETURN_IF_ERROR(Checked(value.raw_json().get(text)));
  return Json::accept(text) ? absl::OkStatus() : Checked(simdjson::TAPE_ERROR);
}

// Finds a record's columns by name. Keys mostly come in the schema's order, which spares hashing.
class ChildFinder {
 public:
  explicit ChildFinder(Column& record) : record_(record) {}

  Column* Find(std::string_view key) {
    std::vector<Column>& children = record_.children();
    if (next_ < children.size() && children[next_].field().name == key) return &children[next_++];
    Column* const found = record_.FindChild(key);
    if (found != nullptr) next_ = found - children.data() + 1;
    return found;
  }

 private:
  Column& record_;
  size_t next_ = 0;
};

bool IsTimestamp(Type type) { return type == Type::kTimestamp || type == Type::kPicoTimestamp; }

absl::Status Misplaced(const Column& column, std::string_view before,
                       std::string_view after = ".") {
  return AtColumn(InvalidArgument(before, column.path(), after), column.path());
}

}  // namespace

class JsonDecoder::Walker {
 public:
  Walker(RowBatch& batch, Dialect dialect, bool ignore_unknown_fields, PutText put_text)
      : batch_(batch),
        dialect_(dialect),
        ignore_unknown_fields_(ignore_unknown_fields),
        put_text_(std::move(put_text)) {
    for (Column& column : batch.root().children()) {
      if (column.field().default_value != nullptr) unmentioned_[&column] = true;
    }
  }

  absl::Status Fill(std::string_view object, int64_t slot) {
    for (auto& [column, unmentioned] : unmentioned_) unmentioned = true;
    ChildFinder columns(batch_.root());
    RETURN_IF_ERROR(
        ForEachTopMember(parser_, object, padded_, [&](std::string_view key, json::value& value) {
          Column* column = columns.Find(key);
          if (column == nullptr && dialect_ == Dialect::kSubscription)
            column = batch_.FindColumn(key);
          if (column != nullptr && column->field().default_value != nullptr)
            unmentioned_[column] = false;
          return PutMember(batch_.root(), key, column, value, slot);
        }));
    for (const auto& [column, unmentioned] : unmentioned_) {
      if (unmentioned) RETURN_IF_ERROR(batch_.PutDefault(*column));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status PutMember(const Column& record, std::string_view key, Column* column,
                         json::value& value, int64_t slot) {
    if (column != nullptr) {
      // A message's own value may take the place of the metadata that precedes it.
      if (column->Has(slot) && dialect_ != Dialect::kSubscription) [[unlikely]]
        return Misplaced(*column, "Multiple definition of field: ");
      return IsNull(value) ? absl::OkStatus() : Put(*column, value, slot);
    }
    if (ignore_unknown_fields_) return CheckSyntax(value);
    const std::string path =
        absl::StrCat(record.path(), record.path().empty() ? "" : ".", Excerpt(key));
    return AtColumn(InvalidArgument("no such field: ", path, "."), path);
  }

  absl::Status Put(Column& column, json::value& value, int64_t slot) {
    json::json_type type{};
    RETURN_IF_ERROR(Checked(value.type().get(type)));
    if (dialect_ == Dialect::kLoad && !column.is_array() &&
        (column.field().type == Type::kJson ||
         (column.field().type == Type::kGeography && type == json::json_type::object))) {
      std::string_view document;
      RETURN_IF_ERROR(Checked(value.raw_json().get(document)));
      return column.PutText(slot, document);
    }
    if (column.is_array() != (type == json::json_type::array)) {
      return Misplaced(column, column.is_array()
                                   ? "Repeated value added outside of an array, field: "
                                   : "Array specified for non-repeated field: ");
    }
    if (type == json::json_type::string) {
      std::string_view text;
      RETURN_IF_ERROR(Checked(value.get(text)));
      return PutString(column, text, slot);
    }
    if (type == json::json_type::array) {
      return ForEachElement(value, [&](json::value element) {
        if (IsNull(element)) return Misplaced(column, "Field value of ", " cannot be empty.");
        RETURN_IF_ERROR(column.Charge(1));
        return Put(column.element(), element, column.AddElement(slot));
      });
    }
    if (type == json::json_type::object) {
      if (!column.field().nested()) return Misplaced(column, "This field: ", " is not a record.");
      RETURN_IF_ERROR(column.OpenRecord(slot));
      ChildFinder fields(column);
      RETURN_IF_ERROR(ForEachMember(value, [&](std::string_view key, json::value& inner) {
        return PutMember(column, key, fields.Find(key), inner, slot);
      }));
      return column.CloseRecord(slot);
    }
    const std::string_view token = absl::StripTrailingAsciiWhitespace(value.raw_json_token());
    if (type == json::json_type::number) {
      // A STRING column would take any text.
      if (column.field().type == Type::kString) RETURN_IF_ERROR(CheckSyntax(value));
      return PutNumber(column, token, slot);
    }
    if (token != "true" && token != "false") return Checked(simdjson::TAPE_ERROR);
    return PutLiteral(column, token, slot);
  }

  absl::Status PutString(Column& column, std::string_view text, int64_t slot) {
    const Type type = column.field().type;
    if (put_text_ && type != Type::kString) return put_text_(column, slot, text);
    if (type == Type::kBytes) {
      if (absl::Base64Unescape(text, &bytes_) || absl::WebSafeBase64Unescape(text, &bytes_)) {
        return column.PutBytes(slot, bytes_);
      }
      return column.Invalid("Could not decode base64 string to bytes");
    }
    const bool date_first = text.size() > 4 && (text[4] == '-' || text[4] == '/');
    if (IsTimestamp(type) && !date_first) return PutNumber(column, text, slot);
    return column.PutText(slot, text);
  }

  absl::Status PutNumber(Column& column, std::string_view digits, int64_t slot) {
    const Type type = column.field().type;
    const bool timestamp = IsTimestamp(type);
    if (timestamp && put_text_) return put_text_(column, slot, digits);
    if (timestamp && dialect_ == Dialect::kInsertAll) {
      const auto picos = ParseDecimal(digits, {12, 20, type == Type::kTimestamp ? 6 : 12});
      if (picos) return column.PutInstant(slot, std::bit_cast<std::array<Picos, 2>>(*picos)[0]);
    } else if (type == Type::kInt64 || (dialect_ == Dialect::kSubscription &&
                                        (timestamp || type == Type::kDate || type == Type::kTime ||
                                         type == Type::kDateTime))) {
      if (int64_t integer = 0; absl::SimpleAtoi(digits, &integer))
        return column.PutInteger(slot, integer);
      // Such as 1.0 or 1e3, as long as a double holds it exactly.
      const double number = ParseDouble(digits).value_or(0.5);
      if (std::trunc(number) == number && std::abs(number) < 0x1p53) {
        return column.PutInteger(slot, static_cast<int64_t>(number));
      }
    }
    return PutLiteral(column, digits, slot);
  }

  static absl::Status PutLiteral(Column& column, std::string_view token, int64_t slot) {
    if (column.field().type == Type::kBytes) return column.Invalid("Expected a base64 string");
    return column.PutText(slot, token);
  }

  RowBatch& batch_;
  const Dialect dialect_;
  const bool ignore_unknown_fields_;
  const PutText put_text_;
  absl::flat_hash_map<Column*, bool> unmentioned_;  // For the columns that have a default.
  json::parser parser_;
  std::vector<char> padded_;
  std::string bytes_;
};

JsonDecoder::JsonDecoder(RowBatch& batch, Dialect dialect, bool ignore_unknown_fields,
                         PutText put_text)
    : walker_(
          std::make_unique<Walker>(batch, dialect, ignore_unknown_fields, std::move(put_text))) {}

JsonDecoder::~JsonDecoder() = default;

absl::Status JsonDecoder::Fill(std::string_view object, int64_t slot) {
  return walker_->Fill(object, slot);
}

namespace {

absl::Status BadMember(std::string_view key, std::string_view expected) {
  return InvalidArgument("Invalid value for '", Excerpt(key), "': expected ", expected, ".");
}

absl::Status ReadFlag(std::string_view key, json::value value, bool& flag) {
  return value.get(flag) == simdjson::SUCCESS ? absl::OkStatus() : BadMember(key, "true or false");
}

absl::Status ReadText(std::string_view key, json::value value, std::string& text) {
  std::string_view view;
  if (value.get(view) != simdjson::SUCCESS) {
    view = absl::StripTrailingAsciiWhitespace(value.raw_json_token());
    if (!ParseDouble(view)) return BadMember(key, "a string");
  }
  text = view;
  return absl::OkStatus();
}

absl::Status ReadRow(json::value row, std::vector<InsertAllRequest::Row>& rows) {
  if (rows.size() == limits::kInsertAllRows) {
    return InvalidArgument("too many rows present in the request, limit: ", limits::kInsertAllRows);
  }
  InsertAllRequest::Row& added = rows.emplace_back("", "{}");
  return ForEachMember(row, [&](std::string_view key, json::value value) {
    if (IsNull(value)) return absl::OkStatus();
    if (key == "insertId") return ReadText(key, value, added.insert_id);
    if (key == "json") return Checked(value.raw_json().get(added.json));
    return InvalidArgument("Unknown name \"", Excerpt(key),
                           "\" in a row: its values go under \"json\".");
  });
}

}  // namespace

absl::StatusOr<InsertAllRequest> InsertAllRequest::Parse(std::string_view text) {
  InsertAllRequest request;
  json::parser parser;
  RETURN_IF_ERROR(
      ForEachTopMember(parser, text, request.body, [&](std::string_view key, json::value value) {
        if (IsNull(value) || key == "kind" || key == "traceId") return absl::OkStatus();
        if (key == "skipInvalidRows") return ReadFlag(key, value, request.skip_invalid_rows);
        if (key == "ignoreUnknownValues")
          return ReadFlag(key, value, request.ignore_unknown_values);
        if (key == "templateSuffix") return ReadText(key, value, request.template_suffix);
        if (key != "rows")
          return InvalidArgument("Unknown name \"", Excerpt(key), "\" in the request.");
        return ForEachElement(value, [&](json::value row) { return ReadRow(row, request.rows); });
      }));
  return request;
}

}  // namespace sluice::bigquery
