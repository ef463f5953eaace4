#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <re2/re2.h>

namespace sluice::pubsub {

// A table as a BigQuery subscription names it: project.dataset.table or project:dataset.table.
struct TableId {
  std::string project;
  std::string dataset;
  std::string table;

  static std::optional<TableId> Parse(std::string_view text) {
    // A project id may itself have dots and a colon.
    static const LazyRE2 kForm = {"(.+)[.:]([^.:]+)[.]([^.:]+)"};
    TableId id;
    if (RE2::FullMatch(text, *kForm, &id.project, &id.dataset, &id.table)) return id;
    return std::nullopt;
  }
};

}  // namespace sluice::pubsub
