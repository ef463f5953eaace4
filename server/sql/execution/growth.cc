#include "server/sql/execution/growth.h"

#include <algorithm>
#include <map>
#include <utility>

#include "server/sql/error.h"
#include "server/sql/limits.h"

namespace sluice::sql {
namespace {

using Step = Relation::Kind;

constexpr int64_t kMostCopies = 256;

class Growth {
 public:
  void Visit(const Relation& relation) {
    const int64_t reads_before = relation.kind == Step::kCte ? std::exchange(reads_, 0) : 0;
    for (const RelationPtr& input : relation.inputs) Visit(*input);
    if (relation.condition) Weigh(*relation.condition);
    for (const Computed& computed : relation.computed) {
      const int64_t weight = Weigh(*computed.value);
      if (computed.value->kind == Expr::Kind::kAggregate) continue;
      if (weight > std::max(kMostCopies, computed.value->size)) {
        barriers_.insert(computed.column);
      } else {
        Raise(computed.column, weight);
      }
    }
    for (const Exprs& operands : relation.operands) {
      for (size_t i = 0; relation.kind == Step::kSet && i < operands.size(); ++i)
        Raise(relation.columns[i]->column, Weigh(*operands[i]));
    }
    if (relation.kind == Step::kCte)
      ctes_[relation.cte] = {&relation, std::exchange(reads_, reads_before)};
    if (relation.kind == Step::kCteRef) VisitReference(relation);
    if (relation.kind == Step::kScan) CountReads(1);
  }

  int64_t reads() const { return reads_; }
  std::set<ColumnId> TakeBarriers() { return std::move(barriers_); }

 private:
  struct Cte {
    const Relation* definition = nullptr;
    int64_t reads = 0;
  };

  void VisitReference(const Relation& reference) {
    const auto found = ctes_.find(reference.cte);
    if (found == ctes_.end()) return;  // That of a recursive one to itself.
    CountReads(1 + found->second.reads);
    for (size_t i = 0; i < reference.columns.size(); ++i)
      Raise(reference.columns[i]->column, Weigh(*found->second.definition->columns[i]));
  }

  // The number of stored columns that it names, once every computed one is written out.
  int64_t Weigh(const Expr& expr) {
    if (++steps_ > 10 * limits::kPlanNodes) Fail(limits::kTooComplex);
    if (expr.constant()) return 0;
    if (expr.kind == Expr::Kind::kColumn) {
      const auto found = weights_.find(expr.column);
      return found == weights_.end() ? 1 : found->second;
    }
    if (expr.relation) Visit(*expr.relation);
    int64_t weight = 0;
    for (const ExprPtr& arg : expr.args) weight += Weigh(*arg);
    return weight;
  }

  void Raise(ColumnId column, int64_t weight) {
    if (weight > 1) weights_[column] = std::max(weights_[column], weight);
  }

  // It stops just past the limit, which a WITH subquery that nothing reads is free to pass.
  void CountReads(int64_t count) { reads_ = std::min<int64_t>(reads_ + count, limits::kReads + 1); }

  std::map<int, Cte> ctes_;
  std::map<ColumnId, int64_t> weights_;
  std::set<ColumnId> barriers_;
  int64_t reads_ = 0;
  int64_t steps_ = 0;
};

}  // namespace

std::set<ColumnId> CheckGrowth(const Relation& root) {
  Growth growth;
  growth.Visit(root);
  if (growth.reads() > limits::kReads) {
    Fail("The query is too complex: it reads tables and WITH subqueries more than ", limits::kReads,
         " times, once each view and WITH subquery is expanded");
  }
  return growth.TakeBarriers();
}

}  // namespace sluice::sql
