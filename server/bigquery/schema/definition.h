#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <absl/time/time.h>

#include "server/bigquery/schema/field.h"
#include "server/bigquery/schema/names.h"
#include "server/bigquery/schema/partitioning.h"

namespace sluice::bigquery {

// What a table's settings come to. An update makes a new one, so it is shared without locks.
struct TableDefinition {
  TableName name;
  std::string type = "TABLE";  // Or VIEW, MATERIALIZED_VIEW, SNAPSHOT or EXTERNAL.
  std::string location;
  absl::Time expires = absl::InfiniteFuture();

  Fields fields;
  uint64_t schema_version = 0;  // Grows when `fields` change.
  Partitioning partitioning;
  Fields clustering;
  Fields primary_key;

  std::string resource;                        // The JSON from which all of this was read.
  std::map<std::string, uint32_t> column_ids;  // By dotted, lower-case path.

  bool is_view() const { return type.ends_with("VIEW"); }
  bool holds_rows() const { return type == "TABLE" || type == "SNAPSHOT"; }
};

}  // namespace sluice::bigquery
