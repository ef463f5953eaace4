#pragma once

#include <string>
#include <vector>

#include "server/sql/analysis/analyzer.h"
#include "server/values/documents.h"

// DDL's OPTIONS(...), as members of REST resources.
namespace sluice::bigquery::jobs {

enum Owner : unsigned {
  kDataset = 1,
  kTable = 2,
  kView = 4,
  kMaterializedView = 8,
  kColumn = 16,
  kRoutine = 32,
  kExportData = 64,
  kFiles = 128,  // These go under "files", as the settings of a load.
  kExternalTable = kTable | kFiles,
};

// NULL makes the member null, which removes it.
void ApplyOptions(const sql::ast::Options& options, Owner owner, sql::Analyzer& analyzer,
                  Json& resource);

// The name, the type and the literal of each option that a dataset or a table has.
std::vector<sql::Values> ListOptions(const Json& resource, Owner owner);

}  // namespace sluice::bigquery::jobs
