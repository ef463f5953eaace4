#include <absl/strings/str_join.h>

#include "server/sql/limits.h"
#include "server/sql/syntax/parser.h"

namespace sluice::sql {
namespace {

using Node = ast::Expr::Kind;
using Source = ast::From::Kind;

ast::FromPtr MakeFrom(Source kind, Location where, ast::FromPtr left = nullptr) {
  return std::make_shared<ast::From>(
      ast::From{.kind = kind, .where = where, .left = std::move(left)});
}

void CheckSetCount(size_t count, Location where) {
  if (count > limits::kGroupingSets) FailAt(where, "At most 4096 grouping sets are allowed");
}

}  // namespace

// At an opening parenthesis: whether it holds a query, as opposed to an expression or a join that
// merely starts with one.
bool Parser::SeesQuery() const {
  size_t open = 0;
  while (Sees("(", open) && open <= limits::kSyntaxNesting) ++open;
  if (!Sees("SELECT", open) && !Sees("FROM", open) &&
      (!Sees("WITH", open) || Sees("(", open + 1))) {
    return false;
  }
  for (size_t ahead = open, depth = open; open > 1 && Peek(ahead).kind != Token::Kind::kEnd;
       ++ahead) {
    if (Sees("(", ahead)) ++depth;
    if (!Sees(")", ahead) || --depth >= open) continue;
    open = depth;
    if (!Sees(")", ahead + 1) && !SeesSetOperator(ahead + 1) && !Sees("ORDER", ahead + 1) &&
        !Sees("LIMIT", ahead + 1)) {
      return false;
    }
  }
  return true;
}

ast::QueryPtr Parser::Query() {
  const Nesting nesting(*this);
  const Location where = Here();
  std::vector<ast::Cte> with;
  const bool recursive = Sees("WITH RECURSIVE");
  if (Accept("WITH RECURSIVE") || Accept("WITH")) {
    do {
      std::string name = Name();
      Expect("AS");
      with.push_back({std::move(name), QueryInParentheses()});
    } while (Accept(","));
  }
  const bool parenthesized = Sees("(");
  ast::QueryPtr query = QueryOperand();
  if (parenthesized || SeesSetOperator()) {
    query = std::make_shared<ast::Query>(ast::Query{.where = where, .operands = {query}});
  }
  while (SeesSetOperator()) {
    SetOperator(*query);
    query->operands.push_back(QueryOperand());
  }
  query->recursive = recursive;
  query->with = std::move(with);
  if (Accept("ORDER BY")) query->order = OrderItems();
  if (Accept("LIMIT")) {
    query->limit = Expression();
    if (Accept("OFFSET")) query->offset = Expression();
  }
  return query;
}

ast::QueryPtr Parser::QueryInParentheses() {
  Expect("(");
  ast::QueryPtr query = Query();
  Expect(")");
  return query;
}

ast::QueryPtr Parser::QueryOperand() {
  if (Sees("(")) return QueryInParentheses();
  if (Sees("FROM")) throw Refusal("pipe syntax", Here());
  auto query = std::make_shared<ast::Query>();
  query->where = Here();
  query->select = Select();
  return query;
}

bool Parser::SeesSetOperator(size_t ahead) const {
  if (Sees("INNER", ahead) || Sees("LEFT", ahead) || Sees("FULL", ahead)) ++ahead;
  if (Sees("OUTER", ahead)) ++ahead;
  return Sees("UNION", ahead) || Sees("INTERSECT", ahead) || Sees("EXCEPT", ahead);
}

void Parser::SetOperator(ast::Query& query) {
  const Location where = Here();
  std::optional<ast::JoinKind> kept;
  if (Accept("INNER")) kept = ast::JoinKind::kInner;
  if (Accept("LEFT OUTER") || Accept("LEFT")) kept = ast::JoinKind::kLeft;
  if (Accept("FULL OUTER") || Accept("FULL") || Accept("OUTER")) kept = ast::JoinKind::kFull;
  const std::string name = Take().key;
  const bool distinct = Accept("DISTINCT");
  if (!distinct && !Accept("ALL")) Unexpected("keyword ALL or keyword DISTINCT");
  if (!distinct && name != "UNION") FailAt(where, name, " ALL is not supported");
  bool by_name = Accept("BY NAME") || Accept("STRICT CORRESPONDING");
  if (!by_name && Accept("CORRESPONDING")) {
    by_name = true;
    kept = kept.value_or(ast::JoinKind::kInner);
  }
  if (by_name && (Sees("ON") || Sees("BY"))) throw Refusal("a set operation's column list", Here());
  if (kept && !by_name) Unexpected("keyword BY NAME");
  if (!query.set_operator.empty() && (query.set_operator != name || query.distinct != distinct ||
                                      query.by_name != by_name || query.kept_names != kept)) {
    FailAt(where, "Syntax error: Different set operations cannot be used in the same query ",
           "without using parentheses for grouping");
  }
  query.set_operator = name;
  query.distinct = distinct;
  query.by_name = by_name;
  query.kept_names = kept;
}

ast::Select Parser::Select() {
  ast::Select select;
  Expect("SELECT");
  RefuseAny({"WITH DIFFERENTIAL_PRIVACY", "WITH AGGREGATION_THRESHOLD"});
  select.distinct = !Accept("ALL") && Accept("DISTINCT");
  if (Accept("AS STRUCT")) select.shape = ast::Select::Shape::kStruct;
  if (Accept("AS VALUE")) select.shape = ast::Select::Shape::kValue;
  do {
    select.items.push_back(SelectItem());
  } while (Accept(",") && !Sees("FROM") && !Sees(")") && !Sees(";") && !SeesSetOperator() &&
           Peek().kind != Token::Kind::kEnd);
  if (Accept("FROM")) select.from = From();
  if (Accept("WHERE")) select.where = Expression();
  if (Accept("GROUP BY")) GroupBy(select);
  if (Accept("HAVING")) select.having = Expression();
  if (Accept("QUALIFY")) select.qualify = Expression();
  if (Accept("WINDOW")) {
    do {
      std::string name = Name();
      Expect("AS");
      select.windows.emplace_back(std::move(name), WindowSpecification());
    } while (Accept(","));
  }
  return select;
}

ast::SelectItem Parser::SelectItem() {
  ast::SelectItem item{.value =
                           Sees("*") ? ast::MakeExpr(Node::kStar, Take().where) : Expression()};
  if (item.value->kind != Node::kStar) {
    item.alias = OptionalAlias();
    return item;
  }
  if (Sees("EXCEPT (")) {
    Take();
    item.except = NamesInParentheses();
  }
  if (Accept("REPLACE (")) {
    item.replace = AliasedExpressions();
    Expect(")");
  }
  return item;
}

std::vector<ast::Named> Parser::AliasedExpressions() {
  std::vector<ast::Named> list;
  do {
    ast::ExprPtr value = Expression();
    list.push_back({OptionalAlias(), std::move(value)});
  } while (Accept(","));
  return list;
}

void Parser::GroupBy(ast::Select& select) {
  select.group_by_all = Accept("ALL");
  if (select.group_by_all) return;
  if (Accept("GROUPING SETS (")) {
    do {
      for (ast::Exprs& set : GroupingSets()) select.grouping_sets.push_back(std::move(set));
      CheckSetCount(select.grouping_sets.size(), Here());
    } while (Accept(","));
    Expect(")");
  } else if (Sees("ROLLUP") || Sees("CUBE") || Sees("( )")) {
    select.grouping_sets = GroupingSets();
  } else {
    select.grouping_sets = {Expressions()};
  }
}

ast::Exprs Parser::GroupingItem() {
  if (Accept("( )")) return {};
  const ast::ExprPtr item = Expression();
  return item->kind == Node::kStruct && item->labels.empty() ? item->args : ast::Exprs{item};
}

std::vector<ast::Exprs> Parser::GroupingSets() {
  if (!Sees("ROLLUP (") && !Sees("CUBE (")) return {GroupingItem()};
  const bool cube = Take().key == "CUBE";
  std::vector<ast::Exprs> sets(1);
  do {
    Take();
    const ast::Exprs item = GroupingItem();
    const size_t count = sets.size();
    for (size_t i = cube ? 0 : count - 1; i < count; ++i) {
      ast::Exprs wider = sets[i];
      wider.insert(wider.end(), item.begin(), item.end());
      sets.push_back(std::move(wider));
    }
    CheckSetCount(sets.size(), Here());
  } while (Sees(","));
  Expect(")");
  return sets;
}

ast::FromPtr Parser::From() {
  const Nesting nesting(*this);
  ast::FromPtr left = FromItem();
  for (int joins = 0; !SeesSetOperator(); ++joins) {
    if (joins > limits::kSyntaxNesting)
      FailAt(Here(), "The query has too many joins; the limit is ", limits::kSyntaxNesting);
    ast::FromPtr join = MakeFrom(Source::kJoin, Here(), left);
    join->cross = Accept(",") || Accept("CROSS JOIN");
    if (!join->cross) {
      if (Sees("LEFT")) join->join = ast::JoinKind::kLeft;
      if (Sees("RIGHT")) join->join = ast::JoinKind::kRight;
      if (Sees("FULL")) join->join = ast::JoinKind::kFull;
      if (join->join != ast::JoinKind::kInner) {
        Take();
        Accept("OUTER");
      } else if (!Accept("INNER") && !Sees("JOIN")) {
        break;
      }
      Expect("JOIN");
    }
    join->right = FromItem();
    if (!join->cross && Accept("ON")) {
      join->expr = Expression();
    } else if (!join->cross && Accept("USING")) {
      join->using_columns = NamesInParentheses();
    }
    left = join;
  }
  return left;
}

ast::FromPtr Parser::FromItem() {
  ast::FromPtr item = FromPrimary();
  if (item->kind != Source::kJoin) item->alias = OptionalAlias();
  if (Accept("WITH OFFSET")) item->offset_alias = OptionalAlias();
  if (item->kind == Source::kTable && Accept("FOR SYSTEM_TIME AS OF")) item->expr = Expression();
  RefuseAny({"MATCH_RECOGNIZE"});
  if (Accept("PIVOT")) {
    item = MakeFrom(Source::kPivot, item->where, item);
    item->pivot = Pivot();
    item->alias = OptionalAlias();
  } else if (Accept("UNPIVOT")) {
    item = MakeFrom(Source::kUnpivot, item->where, item);
    item->unpivot = Unpivot();
    item->alias = OptionalAlias();
  }
  if (Accept("TABLESAMPLE SYSTEM (")) {
    item = MakeFrom(Source::kSample, item->where, item);
    item->expr = Expression();
    Expect("PERCENT )");
  }
  return item;
}

ast::FromPtr Parser::FromPrimary() {
  ast::FromPtr item = MakeFrom(Source::kTable, Here());
  if (Accept("UNNEST")) {
    item->kind = Source::kUnnest;
    item->expr = Parenthesized();
  } else if (Sees("(") && SeesQuery()) {
    item->kind = Source::kSubquery;
    item->query = QueryInParentheses();
  } else if (Accept("(")) {
    item = From();
    if (item->kind != Source::kJoin) Unexpected("keyword JOIN");
    Expect(")");
  } else {
    item->path = TablePath();
    if (!Accept("(")) return item;
    item->kind = Source::kFunction;
    if (Sees("MODEL")) throw Refusal(absl::StrJoin(item->path, "."), item->where);
    while (!Accept(")")) {
      if (!item->args.empty()) Expect(",");
      if (Sees("=>", 1)) throw Refusal("named arguments of a table function", Here());
      item->args.push_back(Sees("TABLE") && SeesName(1) ? TableArgument() : Expression());
    }
  }
  return item;
}

// TABLE t stands for (SELECT * FROM t).
ast::ExprPtr Parser::TableArgument() {
  const Location where = Take().where;
  ast::Select select{.items = {{.value = ast::MakeExpr(Node::kStar, where)}},
                     .from = MakeFrom(Source::kTable, where)};
  select.from->path = TablePath();
  ast::ExprPtr argument = ast::MakeExpr(Node::kSubquery, where);
  argument->name = "SCALAR";
  argument->query = std::make_shared<ast::Query>(ast::Query{.where = where, .select = select});
  return argument;
}

ast::Pivot Parser::Pivot() {
  ast::Pivot pivot;
  Expect("(");
  pivot.aggregates = AliasedExpressions();
  Expect("FOR");
  pivot.key = Binary(0);
  Expect("IN (");
  pivot.values = AliasedExpressions();
  Expect(") )");
  return pivot;
}

ast::Unpivot Parser::Unpivot() {
  const auto columns = [&] { return Sees("(") ? NamesInParentheses() : ast::Path{Name()}; };
  ast::Unpivot unpivot;
  unpivot.include_nulls = !Accept("EXCLUDE NULLS") && Accept("INCLUDE NULLS");
  Expect("(");
  unpivot.value_names = columns();
  Expect("FOR");
  unpivot.label_name = Name();
  Expect("IN (");
  do {
    ast::Unpivot::Group& group = unpivot.groups.emplace_back(ast::Unpivot::Group{columns()});
    group.label = Accept("AS") || (!Sees(",") && !Sees(")"))
                      ? Unary()
                      : ast::MakeLiteral(absl::StrJoin(group.columns, "_"), Kind::kString, Here());
  } while (Accept(","));
  Expect(") )");
  return unpivot;
}

}  // namespace sluice::sql
