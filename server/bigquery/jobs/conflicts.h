#pragma once

// A job takes no lock while it runs. If another changes the table first, its commit is ABORTED and
// it runs again.

#include <absl/status/status.h>

#include "server/sql/error.h"

namespace sluice::bigquery::jobs {

// Throws a failure, as ABORTED if it only means that the job was `overtaken`.
inline void CheckCommitted(const absl::Status& outcome, bool overtaken) {
  if (!outcome.ok()) sql::Check(overtaken ? absl::AbortedError(outcome.message()) : outcome);
}

template <typename Attempt>
auto RerunOnConflict(Attempt attempt) {
  while (true) {
    try {
      return attempt();
    } catch (const sql::Error& error) {
      if (!absl::IsAborted(error.status())) throw;
    }
  }
}

}  // namespace sluice::bigquery::jobs
