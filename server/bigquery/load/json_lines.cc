#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <nlohmann/json.hpp>
#include <simdjson.h>

#include "server/bigquery/load/formats.h"
#include "server/bigquery/load/text_reader.h"
#include "server/bigquery/load/text_values.h"
#include "server/bigquery/rows/json_decoder.h"
#include "server/values/text.h"

namespace sluice::bigquery::load {
namespace {

namespace json = simdjson::ondemand;

class Lines {
 public:
  explicit Lines(TextInput& input) : input_(input) {}

  // Moves to the next line that is not blank. False at the end of the file.
  bool Next() {
    for (text_ = {}; text_.empty();) {
      size_t end = input_.rest().find('\n');
      while (end == std::string_view::npos && input_.Fill()) end = input_.rest().find('\n');
      if (input_.rest().empty()) return false;
      offset_ = input_.offset();
      const std::string_view line = input_.rest().substr(0, end);
      input_.Consume(std::min(line.size() + 1, input_.rest().size()), 1);
      text_ = absl::StripAsciiWhitespace(line);
    }
    return true;
  }

  std::string_view text() const { return text_; }
  int64_t offset() const { return offset_; }

  // The problem with the line, with its likely cause and its place.
  std::string Explain(std::string_view problem) const {
    std::string_view cause;
    if (absl::StrContains(text_, '\0')) {
      cause = " If the file is UTF-16 or UTF-32, set encoding.";
    } else if (!utf8_range::IsStructurallyValid(text_)) {
      cause = " The line is not valid UTF-8. Set encoding, for example to ISO-8859-1.";
    } else if (!text_.starts_with('{') || !text_.ends_with('}') || absl::StrContains(text_, '\r')) {
      cause =
          " Newline-delimited JSON has one whole object on each line, ended by a line feed, and "
          "no array around them.";
    }
    return absl::StrCat("JSON parsing error in row starting at position ", offset_, ": ", problem,
                        cause, Position(input_.lines(), offset_));
  }

 private:
  TextInput& input_;
  std::string_view text_;
  int64_t offset_ = 0;
};

class JsonReader final : public TextReader {
 public:
  JsonReader(const File& file, RowSink& sink, TextInput text)
      : TextReader(file, sink, std::move(text)),
        lines_(input()),
        decoder_(sink.batch(), JsonDecoder::Dialect::kLoad, sink.options().ignore_unknown_values,
                 [&options = sink.options()](Column& column, int64_t slot, std::string_view text) {
                   return PutText(options, column, slot, text);
                 }) {}

 private:
  std::unique_ptr<TextReader> ForPiece(RowSink& sink) const override {
    return std::make_unique<JsonReader>(file(), sink, TextInput(file()));
  }

  bool ReadRecords() override {
    while (!sink().full()) {
      if (!lines_.Next()) return false;
      const absl::Status added =
          sink().Add([&](int64_t slot) { return decoder_.Fill(lines_.text(), slot); });
      if (!added.ok()) sink().Reject(file(), lines_.Explain(added.message()) + ColumnNote(added));
    }
    return true;
  }

  Lines lines_;
  JsonDecoder decoder_;
};

// What the sample has shown of one field. Where values disagree, the reader will say so.
struct Observed {
  void Observe(const Options& options, json::value value, int depth) {
    if (depth > 2 * limits::kRecordDepth + 2) return;
    switch (value.type().value()) {
      case json::json_type::object:
        return ObserveMembers(options, value.get_object(), depth);
      case json::json_type::array:
        repeated = true;
        for (auto element : value.get_array()) Observe(options, element.value(), depth + 1);
        return;
      case json::json_type::string:
        return Note(GuessType(options, value.get_string()).value_or(Type::kString));
      case json::json_type::number:
        return Note(value.get_int64().error() == simdjson::SUCCESS ? Type::kInt64 : Type::kFloat64);
      case json::json_type::boolean:
        return Note(Type::kBool);
      default:
        return;
    }
  }

  void ObserveMembers(const Options& options, json::object object, int depth) {
    is_record = true;
    for (auto member : object) {
      const std::string_view key = member.unescaped_key();
      const auto [index, added] = index_by_name.try_emplace(FoldCase(key), members.size());
      if (added) members.push_back({std::string(key)});
      members[index->second].Observe(options, member.value(), depth + 1);
      if (members.size() > limits::kColumns) return;
    }
  }

  void Note(Type other) { type = CommonType(type, other); }

  Json MemberFields() const {
    Json fields = Json::array();
    for (const Observed& member : members) {
      const Mode mode = member.repeated ? Mode::kRepeated : Mode::kNullable;
      fields.push_back(member.is_record
                           ? RecordOf(member.name, member.MemberFields(), mode)
                           : FieldOf(member.name, member.type.value_or(Type::kString), mode));
    }
    return fields;
  }

  std::string name;
  std::optional<Type> type;
  bool repeated = false;
  bool is_record = false;
  std::vector<Observed> members;
  absl::flat_hash_map<std::string, size_t> index_by_name;
};

}  // namespace

Json DetectJson(const File& file, const Options& options) {
  Observed root;
  TextInput input(file, options.encoding);
  Lines lines(input);
  json::parser parser;
  int64_t malformed = 0;
  for (size_t row = 0; row < kSampleRows && lines.offset() < kSampleBytes && lines.Next(); ++row) {
    const simdjson::padded_string text(lines.text());
    try {
      json::document document = parser.iterate(text);
      root.ObserveMembers(options, document.get_object(), 0);
    } catch (const simdjson::simdjson_error& error) {
      if (++malformed > options.max_bad_records)
        file.Fail(lines.Explain(absl::StrCat("Invalid JSON: ", error.what())));
    }
  }
  return root.MemberFields();
}

std::unique_ptr<FileReader> OpenJson(const File& file, RowSink& sink) {
  return std::make_unique<JsonReader>(file, sink, TextInput(file, sink.options().encoding));
}

}  // namespace sluice::bigquery::load
