#pragma once

// Replacing a table, as CREATE OR REPLACE and a restore do, closes the old one a moment before the
// new one takes its name. These wait that moment out, so they do not belong on an I/O thread.

#include <memory>
#include <type_traits>
#include <utility>

#include "server/bigquery/catalog/catalog.h"
#include "server/common/status.h"

namespace sluice::bigquery {

// Gives `use(table)`. If that fails on a table that has been replaced, it runs on the new one.
template <typename Use>
std::invoke_result_t<Use, const std::shared_ptr<Table>&> OnCurrentTable(Catalog& catalog,
                                                                        const TableName& name,
                                                                        Use use) {
  ASSIGN_OR_RETURN(std::shared_ptr<Table> table, catalog.GetTable(name));
  while (true) {
    auto result = use(table);
    if (result.ok() || !table->closed()) return result;
    ASSIGN_OR_RETURN(std::shared_ptr<Table> successor, catalog.GetTableAfterChanges(name));
    if (successor == table) return result;  // The change failed.
    table = std::move(successor);
  }
}

struct PinnedTable {
  std::shared_ptr<Table> table;
  View view;
};

inline absl::StatusOr<PinnedTable> PinCurrentTable(Catalog& catalog, const TableName& name) {
  return OnCurrentTable(catalog, name,
                        [](const std::shared_ptr<Table>& table) -> absl::StatusOr<PinnedTable> {
                          ASSIGN_OR_RETURN(View view, table->Pin());
                          return PinnedTable{table, std::move(view)};
                        });
}

}  // namespace sluice::bigquery
