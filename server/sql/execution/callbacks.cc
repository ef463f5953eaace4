#include "server/sql/execution/callbacks.h"

#include <algorithm>

#include "server/sql/execution/vectors.h"
#include "server/sql/guards.h"

namespace sluice::sql {
namespace {

// DuckDB's memory limit does not count the vectors in flight.
constexpr size_t kMostVectorBytes = 512 << 20;

template <typename Site>
const Site& SiteAt(int64_t address) {
  return *reinterpret_cast<const Site*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <typename State>
void Destroy(void* state) {
  delete static_cast<State*>(state);
}

// No exception may cross the C interface. Returns the message for DuckDB, if `work` fails.
std::optional<std::string> Guarded(Program& program, absl::FunctionRef<void()> work) {
  const auto record = [&](const Error& error) {
    const std::scoped_lock lock(program.mutex);
    program.errors.push_back(error);
    return absl::StrCat(kSiteError, program.errors.size() - 1);
  };
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return record(error);
  } catch (const std::exception& error) {
    return record(Error(absl::InternalError(error.what())));
  }
}

void Compute(duckdb_function_info info, duckdb_data_chunk input, duckdb_vector output) {
  const idx_t size = duckdb_data_chunk_get_size(input);
  if (size == 0) return;
  const auto& site =
      SiteAt<CallSite>(VectorReader(duckdb_data_chunk_get_vector(input, 0)).Read(0).integer());
  const auto failure = Guarded(*site.program, [&] {
    const Expr& expr = *site.expr;
    const Context& context = site.program->context;
    std::vector<VectorReader> readers;
    for (idx_t i = 1; i < duckdb_data_chunk_get_column_count(input); ++i)
      readers.emplace_back(duckdb_data_chunk_get_vector(input, i));
    Values row(readers.size());
    for (size_t i = 1; site.finishes && i < expr.args.size(); ++i)
      row.push_back(expr.args[i]->constant() ? expr.args[i]->value : 0);
    const auto check = [&] {
      if (*site.program->cancelled) throw Error(absl::CancelledError());
    };
    const Interruptible interruptible(check);
    size_t bytes = 0;
    for (idx_t index = 0; index < size; ++index) {
      check();
      for (size_t i = 0; i < readers.size(); ++i) row[i] = readers[i].Read(index);
      const Value result =
          site.finishes ? Invoke({expr, context, {}, row}) : Evaluate(expr, context, row);
      bytes += Footprint(result, expr.type);
      if (bytes > kMostVectorBytes) throw OutOfMemory();
      WriteValue(output, index, result, expr.type);
    }
  });
  if (failure) duckdb_scalar_function_set_error(info, failure->c_str());
}

struct ScanState {
  const ScanSite& site;
  std::vector<int> columns;
  std::unique_ptr<Reader> reader;
};

// What one thread has in hand.
struct ScanCursor {
  Batch batch;
  int64_t next = 0;
};

void BindScan(duckdb_bind_info info) {
  duckdb_value address = duckdb_bind_get_parameter(info, 0);
  const auto& site = SiteAt<ScanSite>(duckdb_get_int64(address));
  duckdb_destroy_value(&address);
  for (const int column : site.selection.columns) {
    duckdb_bind_add_result_column(info, absl::StrCat("s", column).c_str(),
                                  MakeLogicalType(site.table->columns[column].type).get());
  }
  if (site.selection.columns.empty())
    duckdb_bind_add_result_column(info, "unused", MakeLogicalType(Kind::kInt64).get());
  duckdb_bind_set_cardinality(info, site.table->source->EstimateRows(), false);
  duckdb_bind_set_bind_data(info, const_cast<ScanSite*>(&site), nullptr);
}

void StartScan(duckdb_init_info info) {
  constexpr int64_t kRowsPerThread = 200'000;
  const auto& site = *static_cast<const ScanSite*>(duckdb_init_get_bind_data(info));
  const Source& source = *site.table->source;
  const auto failure = Guarded(*site.program, [&] {
    duckdb_init_set_init_data(
        info, new ScanState{site, site.selection.columns, source.Read(site.selection)},
        Destroy<ScanState>);
    duckdb_init_set_max_threads(info, 1 + source.EstimateRows() / kRowsPerThread);
  });
  if (failure) duckdb_init_set_error(info, failure->c_str());
}

void ContinueScan(duckdb_function_info info, duckdb_data_chunk output) {
  const auto& state = *static_cast<const ScanState*>(duckdb_function_get_init_data(info));
  auto& cursor = *static_cast<ScanCursor*>(duckdb_function_get_local_init_data(info));
  const auto failure = Guarded(*state.site.program, [&] {
    if (cursor.next == cursor.batch.size) cursor = {state.reader->Next()};
    const Batch& batch = cursor.batch;
    const int64_t count =
        std::min(batch.size - cursor.next, static_cast<int64_t>(duckdb_vector_size()));
    for (size_t i = 0; count > 0 && i < state.columns.size(); ++i) {
      duckdb_vector vector = duckdb_data_chunk_get_vector(output, i);
      const Type& type = state.site.table->columns[state.columns[i]].type;
      if (batch.rows.empty()) WriteColumn(vector, batch.columns[i], cursor.next, count, type);
      for (int64_t row = 0; !batch.rows.empty() && row < count; ++row)
        WriteValue(vector, row, batch.rows[cursor.next + row][state.columns[i]], type);
    }
    cursor.next += count;
    duckdb_data_chunk_set_size(output, count);
  });
  if (failure) duckdb_function_set_error(info, failure->c_str());
}

void CheckRegistered(duckdb_state state) {
  if (state != DuckDBSuccess) throw Error(absl::InternalError("The executor refused a function."));
}

}  // namespace

Error OutOfMemory() {
  return Error(absl::ResourceExhaustedError(
      "Resources exceeded during query execution: The query could not "
      "be executed in the allotted memory. The limit is the server's --query-memory, "
      "and 512 MiB for the values of 2048 rows."));
}

void RegisterEvaluator(duckdb_connection connection, const std::string& name, const Type& type,
                       bool is_volatile) {
  duckdb_scalar_function function = duckdb_create_scalar_function();
  duckdb_scalar_function_set_name(function, name.c_str());
  duckdb_scalar_function_add_parameter(function, MakeLogicalType(Kind::kInt64).get());
  duckdb_scalar_function_set_varargs(
      function, LogicalType(duckdb_create_logical_type(DUCKDB_TYPE_ANY)).get());
  duckdb_scalar_function_set_return_type(function, MakeLogicalType(type).get());
  duckdb_scalar_function_set_special_handling(function);
  if (is_volatile) duckdb_scalar_function_set_volatile(function);
  duckdb_scalar_function_set_function(function, Compute);
  const duckdb_state state = duckdb_register_scalar_function(connection, function);
  duckdb_destroy_scalar_function(&function);
  CheckRegistered(state);
}

void RegisterScan(duckdb_connection connection) {
  duckdb_table_function function = duckdb_create_table_function();
  duckdb_table_function_set_name(function, "sluice_scan");
  duckdb_table_function_add_parameter(function, MakeLogicalType(Kind::kInt64).get());
  duckdb_table_function_set_bind(function, BindScan);
  duckdb_table_function_set_init(function, StartScan);
  duckdb_table_function_set_local_init(function, [](duckdb_init_info info) {
    duckdb_init_set_init_data(info, new ScanCursor, Destroy<ScanCursor>);
  });
  duckdb_table_function_set_function(function, ContinueScan);
  const duckdb_state state = duckdb_register_table_function(connection, function);
  duckdb_destroy_table_function(&function);
  CheckRegistered(state);
}

}  // namespace sluice::sql
