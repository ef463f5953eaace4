#pragma once

#include <set>

#include "server/sql/plan.h"

// DuckDB's optimizer copies a filter into each use of a WITH subquery, and a column's expression
// into each use of the column. Along a chain, either grows exponentially, and nothing can stop it.
namespace sluice::sql {

// Fails if the plan reads too many tables once each WITH subquery stands wherever it is used. Gives
// the computed columns whose expressions must not be copied any further.
std::set<ColumnId> CheckGrowth(const Relation& root);

}  // namespace sluice::sql
