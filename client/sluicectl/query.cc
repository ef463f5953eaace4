#include <cmath>
#include <iostream>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "client/sluicectl/api.h"

namespace sluice::ctl {
namespace {

using client::Escape;

constexpr int64_t kRowsForPeople = 1000;
constexpr int64_t kRowsPerPage = 10'000;

Json ToValue(const Json& field, const Json& cell, bool repeated);

Json ToRecord(const Json& fields, const Json& row) {
  Json record = Json::object();
  for (size_t i = 0; i < fields.size(); ++i) {
    record[Text(fields[i], "name")] =
        ToValue(fields[i], row.at("f").at(i).at("v"), Text(fields[i], "mode") == "REPEATED");
  }
  return record;
}

// BigQuery sends every value as text. Decimals stay so, because JSON's readers would round them.
Json ToValue(const Json& field, const Json& cell, bool repeated) {
  if (cell.is_null()) return cell;
  if (repeated) {
    Json items = Json::array();
    for (const Json& item : cell) items.push_back(ToValue(field, item.at("v"), false));
    return items;
  }
  if (cell.is_object()) return ToRecord(Items(field, "fields"), cell);
  const std::string type = Text(field, "type");
  const auto& text = cell.get_ref<const std::string&>();
  int64_t integer = 0;
  double real = 0;
  if (type == "BOOLEAN") return text == "true";
  if (type == "INTEGER" && absl::SimpleAtoi(text, &integer)) return integer;
  if (type == "FLOAT" && absl::SimpleAtod(text, &real) && std::isfinite(real)) return real;
  if (type == "TIMESTAMP" && absl::SimpleAtoi(text, &integer)) {
    return absl::FormatTime("%E4Y-%m-%dT%H:%M:%E*SZ", absl::FromUnixMicros(integer),
                            absl::UTCTimeZone());
  }
  return cell;
}

// The pages of a query's result.
class Results {
 public:
  Results(const Context& context, const std::string& project, Json request, int64_t max_rows)
      : context_(context),
        path_("/bigquery/v2/projects/" + Escape(project) + "/queries"),
        rows_left_(max_rows) {
    request["maxResults"] = std::min(rows_left_, kRowsPerPage);
    page_ = Post(context, path_, request);
    const Json& job = Items(page_, "jobReference");
    absl::StrAppend(
        &path_, "/", Escape(Text(job, "jobId")),
        "?formatOptions.useInt64Timestamp=true&location=", Escape(Text(job, "location")));
    while (!page_.value("jobComplete", false)) Fetch("");
    fields_ = Items(Items(page_, "schema"), "fields");
  }

  const Json& fields() const { return fields_; }
  std::string Field(const std::string& name) const { return Text(page_, name); }

  template <typename Visit>
  void ForEach(Visit visit) {
    while (true) {
      for (const Json& row : Items(page_, "rows")) {
        visit(ToRecord(fields_, row));
        --rows_left_;
      }
      if (rows_left_ <= 0 || !page_.contains("pageToken")) return;
      Fetch("&pageToken=" + Escape(Text(page_, "pageToken")));
    }
  }

 private:
  void Fetch(std::string_view more) {
    page_ = Get(context_,
                absl::StrCat(path_, "&maxResults=", std::min(rows_left_, kRowsPerPage), more));
  }

  const Context& context_;
  std::string path_;
  int64_t rows_left_;
  Json page_;
  Json fields_;
};

void PrintAsJson(Results& results) {
  const char* separator = "\n";
  std::cout << '[';
  results.ForEach([&](const Json& row) {
    std::cout << std::exchange(separator, ",\n") << row.dump(-1, ' ', /*ensure_ascii=*/true);
  });
  std::cout << "\n]\n";
}

void PrintAsTable(Results& results) {
  if (const std::string changed = results.Field("numDmlAffectedRows"); !changed.empty()) {
    return PrintLine("Changed " + Counted(std::stoll(changed), "row") + ".");
  }
  if (results.fields().empty()) return PrintLine("Done.");
  std::vector<std::string> names;
  for (const Json& field : results.fields()) names.push_back(Text(field, "name"));
  Table table(names);
  int64_t shown = 0;
  results.ForEach([&](const Json& row) {
    std::vector<std::string> cells;
    for (const Json& value : row) {
      cells.push_back(value.is_null()     ? "NULL"
                      : value.is_string() ? value.get<std::string>()
                                          : value.dump());
    }
    table.Add(cells);
    ++shown;
  });
  table.Print();
  int64_t total = 0;
  if (absl::SimpleAtoi(results.Field("totalRows"), &total) && total > shown) {
    PrintNote(absl::StrCat("These are ", shown, " of ", total, " rows; --max-rows shows more."));
  }
}

}  // namespace

void Query(const Context& context, const QueryOptions& options) {
  std::string sql = options.sql;
  if (sql.empty() || sql == "-") {
    const std::string path = options.file.empty() ? "-" : options.file;
    sql = ReadFile(path);
    RemoveByteOrderMark(sql, path);
  }
  // A query that names its tables in full can run in any project.
  const std::string project = ProjectOf(context, "sluicectl");
  Json request = {
      {"query", sql}, {"useLegacySql", false}, {"formatOptions", {{"useInt64Timestamp", true}}}};
  if (!options.dataset.empty()) {
    const size_t id = options.dataset.find_last_of(".:") + 1;
    request["defaultDataset"] = {
        {"projectId", id > 0 ? options.dataset.substr(0, id - 1) : project},
        {"datasetId", options.dataset.substr(id)}};
  }
  Results results(context, project, std::move(request),
                  options.max_rows.value_or(context.json ? INT64_MAX : kRowsForPeople));
  context.json ? PrintAsJson(results) : PrintAsTable(results);
}

}  // namespace sluice::ctl
