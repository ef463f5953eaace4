#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/control/config/plan.h"

// From a file's values to the JSON that the APIs take.
namespace sluice::config {

// The files that one source names. One that is missing is noted, and read as nothing.
class Files {
 public:
  Files(const Source& source, const FileReader& read, std::set<std::string>& missing)
      : source_(source), read_(read), missing_(missing) {}

  std::optional<std::string> Bytes(const Field& name) const;
  std::string Text(const Field& name) const;
  // The items of a list, or of the file that is named in its place.
  std::vector<Field> Records(const Field& list) const;

 private:
  const Source& source_;
  const FileReader& read_;
  std::set<std::string>& missing_;
};

// Whether a field that stands for a list gives the name of a file instead.
bool NamesFile(const Field& list);

// The members of a mapping, which its readers take one by one so that none goes unnoticed.
class Members {
 public:
  explicit Members(const Field& map) : rest_(map.Members()) {}

  // The member with one of these names, which all mean the same.
  std::optional<Field> Take(std::initializer_list<std::string_view> names);
  // The items of a list that may be absent.
  std::vector<Field> TakeItems(std::string_view name);
  const std::vector<Field>& rest() const { return rest_; }
  // Fails on a member that is not among `known` and the names asked for so far.
  [[noreturn]] void RefuseUnknown(const Field& member, std::vector<std::string> known = {}) const;

 private:
  std::vector<Field> rest_;
  std::vector<std::string> asked_;
};

// The remaining members as the google.pubsub.v1 message of this name, without default values.
Json ReadProto(std::string_view type, const Members& members, const Files& files);
// A PubsubMessage.
Json ReadMessage(const Field& message, const Files& files);

// A BigQuery setting. The service checks it, and takes numbers as text.
Json ReadSetting(const Field& setting);
// A table's schema, given whole or as its list of columns.
Json ReadSchema(const Field& schema);
// `options` has settings for the load job that outrank those chosen here.
Rows ReadRows(const Field& source, const Json& schema, const Json& options, const Files& files);

}  // namespace sluice::config
