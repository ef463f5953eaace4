#pragma once

#include "server/bigquery/catalog/settings.h"

// The parts of a table's resource that a job's configuration has too.
namespace sluice::bigquery::table_settings {

using enum Setting::Kind;

inline constexpr Setting kReference[] = {
    {"projectId", kText}, {"datasetId", kText}, {"tableId", kText}};
inline constexpr Setting kTimePartitioning[] = {{"type", kText},
                                                {"field", kText},
                                                {"expirationMs", kInteger},
                                                {"requirePartitionFilter", kFlag}};
inline constexpr Setting kRange[] = {
    {"start", kInteger}, {"end", kInteger}, {"interval", kInteger}};
inline constexpr Setting kRangePartitioning[] = {{"field", kText}, {"range", kObject, kRange}};
inline constexpr Setting kClustering[] = {{"fields", kTexts}};

}  // namespace sluice::bigquery::table_settings
