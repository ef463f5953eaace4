#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/sql/error.h"
#include "server/sql/type.h"
#include "server/sql/value.h"

// What a query says, before any name has been looked up.
namespace sluice::sql::ast {

struct Expr;
struct Query;
using ExprPtr = std::shared_ptr<Expr>;
using QueryPtr = std::shared_ptr<Query>;
using Exprs = std::vector<ExprPtr>;
using Path = std::vector<std::string>;

struct Named {
  std::string name;
  ExprPtr value;
};
using Options = std::vector<Named>;

// A type with all that a column's definition may add to it.
struct ColumnDefinition {
  std::string name;
  Type type;
  std::vector<int64_t> parameters;      // As in STRING(10) and NUMERIC(5, 2).
  std::vector<ColumnDefinition> parts;  // A STRUCT's fields, or an ARRAY's element.
  bool required = false;
  std::string default_text;
  Options options;
};

struct OrderItem {
  ExprPtr key;
  bool descending = false;
  bool nulls_first = true;
};

struct FrameEdge {
  enum class Kind { kUnboundedPreceding, kPreceding, kCurrentRow, kFollowing, kUnboundedFollowing };

  Kind kind = Kind::kCurrentRow;
  ExprPtr offset;
};

struct Window {
  std::string base;
  Exprs partition;
  std::vector<OrderItem> order;
  bool framed = false;
  bool by_rows = false;
  FrameEdge from;
  FrameEdge to;
};

// What may follow the arguments of an aggregate or window function.
struct Modifiers {
  bool distinct = false;
  std::optional<bool> ignore_nulls;
  ExprPtr having;
  bool having_max = false;
  std::vector<OrderItem> order;
  ExprPtr limit;
  std::optional<Window> window;
};

struct Expr {
  enum class Kind {
    kLiteral,         // `value` of `type`; NULL has no type.
    kName,            // `name`
    kField,           // args[0].name
    kParameter,       // @name, or the one at position `value`
    kSystemVariable,  // @@name
    kCall,            // path(args); an operator is a call too
    kCast,            // args[0] to `type`, by the format args[1] in the zone args[2]
    kArray,
    kStruct,
    kSubquery,  // `name` is SCALAR, ARRAY, EXISTS or IN
    kWith,      // WITH(labels AS args, last arg)
    kStar,      // * or args[0].*
    kDefault,
  };

  Kind kind = Kind::kLiteral;
  Location where;
  int depth = 1;
  std::string name;
  Path path;
  Value value;
  std::optional<Type> type;
  bool safe = false;
  Exprs args;
  std::vector<std::string> labels;  // The names of `args`, if any has one.
  std::shared_ptr<Modifiers> modifiers;
  QueryPtr query;
};

struct Pivot {
  std::vector<Named> aggregates;
  ExprPtr key;
  std::vector<Named> values;
};

struct Unpivot {
  struct Group {
    Path columns;
    ExprPtr label;
  };

  bool include_nulls = false;
  Path value_names;
  std::string label_name;
  std::vector<Group> groups;
};

enum class JoinKind { kInner, kLeft, kRight, kFull };

struct From;
using FromPtr = std::shared_ptr<From>;

struct From {
  enum class Kind { kTable, kSubquery, kUnnest, kFunction, kJoin, kPivot, kUnpivot, kSample };

  Kind kind = Kind::kTable;
  Location where;
  std::string alias;
  Path path;
  QueryPtr query;
  ExprPtr expr;  // The array, the join's condition, the sample's percentage, or a table's time.
  Exprs args;
  std::optional<std::string> offset_alias;
  FromPtr left;
  FromPtr right;
  JoinKind join = JoinKind::kInner;
  bool cross = false;
  Path using_columns;
  Pivot pivot;
  Unpivot unpivot;
};

struct SelectItem {
  ExprPtr value;
  std::string alias;
  Path except;
  std::vector<Named> replace;
};

struct Select {
  enum class Shape { kColumns, kStruct, kValue };

  bool distinct = false;
  Shape shape = Shape::kColumns;
  std::vector<SelectItem> items;
  FromPtr from;
  ExprPtr where;
  bool group_by_all = false;
  std::vector<Exprs> grouping_sets;  // A plain GROUP BY is one set.
  ExprPtr having;
  ExprPtr qualify;
  std::vector<std::pair<std::string, Window>> windows;
};

struct Cte {
  std::string name;
  QueryPtr query;
};

struct Query {
  Location where;
  bool recursive = false;
  std::vector<Cte> with;
  // Either `select`, or one operand in parentheses, or the operands of `set_operator`.
  std::optional<Select> select;
  std::vector<QueryPtr> operands;
  std::string set_operator;  // UNION, INTERSECT or EXCEPT.
  bool distinct = false;
  // Which columns a set operation by name keeps; none means that all inputs have the same.
  bool by_name = false;
  std::optional<JoinKind> kept_names;
  std::vector<OrderItem> order;
  ExprPtr limit;
  ExprPtr offset;
};

struct Assignment {
  ExprPtr target;
  ExprPtr value;
};

// One WHEN of a MERGE. The other DML statements are one of these each.
struct Action {
  enum class Kind { kInsert, kUpdate, kDelete };
  enum class When { kMatched, kNotInTarget, kNotInSource };

  Kind kind = Kind::kInsert;
  When when = When::kMatched;
  ExprPtr condition;
  std::vector<Assignment> assignments;
  Path columns;
  std::vector<Exprs> rows;  // None for INSERT ROW, or with a query.
  QueryPtr query;
};

struct Dml {
  From target;
  FromPtr source;
  ExprPtr condition;
  std::vector<Action> actions;
};

struct Parameter {
  std::string name;
  std::optional<Type> type;  // None for ANY TYPE.
  std::string mode;          // IN, OUT, INOUT or empty.
};

struct ForeignKey {
  std::string name;
  Path columns;
  Path table;
  Path referenced;
};

struct Alteration {
  enum class Kind {
    kSetOptions,
    kAddColumn,
    kDropColumn,
    kRenameColumn,
    kRename,
    kSetColumnOptions,
    kDropNotNull,
    kSetType,
    kSetDefault,
    kAddPrimaryKey,
    kDropPrimaryKey,
  };

  Kind kind = Kind::kSetOptions;
  bool conditional = false;
  ColumnDefinition column;
  Path names;
};

struct Ddl {
  enum class Verb { kCreate, kAlter, kDrop };

  Verb verb = Verb::kCreate;
  std::string object;  // TABLE, MATERIALIZED_VIEW, TABLE_FUNCTION and so on.
  Path name;
  bool replace = false;
  bool temporary = false;
  bool conditional = false;  // IF [NOT] EXISTS
  bool cascade = false;
  Options options;

  std::vector<ColumnDefinition> columns;
  Path primary_key;
  std::vector<ForeignKey> foreign_keys;
  ExprPtr partition;
  Path clustering;
  std::string derivation;  // LIKE, COPY or CLONE, of `origin`.
  Path origin;
  QueryPtr query;
  std::vector<Alteration> alterations;
  Options file_options;  // Of LOAD DATA, which has `replace` for OVERWRITE.
  std::optional<std::vector<ColumnDefinition>> partition_columns;  // Of Hive's layout.

  std::vector<Parameter> parameters;
  std::optional<Type> returns;
  bool javascript = false;
  std::string body;  // The text of a view or a routine.
};

struct Statement;
using Block = std::vector<Statement>;

struct Branch {
  ExprPtr condition;  // None for ELSE.
  Block body;
};

struct Statement {
  enum class Kind {
    kQuery,
    kDml,
    kTruncate,
    kDdl,
    kLoadData,
    kBeginTransaction,
    kCommit,
    kRollback,
    kAssert,
    kDeclare,
    kSet,
    kSetSystemVariable,
    kBlock,
    kIf,
    kLoop,
    kFor,
    kBreak,
    kContinue,
    kReturn,
    kRaise,
    kCall,
    kExecute,
  };

  Kind kind = Kind::kQuery;
  Location where;
  std::string text;
  std::string type_name;  // As a job's statistics give it: SELECT, CREATE_VIEW and so on.
  QueryPtr query;
  std::shared_ptr<Dml> dml;
  std::shared_ptr<Ddl> ddl;

  std::string label;  // Also the description of an ASSERT.
  Path names;         // Variables, or a table or a procedure.
  std::optional<Type> type;
  ExprPtr expr;  // Also a loop's WHILE.
  ExprPtr until;
  std::vector<Named> args;
  Block body;
  std::optional<Block> handler;
  std::vector<Branch> branches;
};

}  // namespace sluice::sql::ast
