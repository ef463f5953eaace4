#include "server/sql/syntax/parser.h"

namespace sluice::sql {

using enum ast::Statement::Kind;

ast::Block Parser::Statements() {
  const Nesting nesting(*this);
  ast::Block block;
  while (Peek().kind != Token::Kind::kEnd && !Sees("END") && !Sees("ELSE") && !Sees("ELSEIF") &&
         !Sees("WHEN") && !Sees("EXCEPTION") && !Sees("UNTIL")) {
    block.push_back(Statement());
    if (block.size() > 1 && block.back().kind == kDeclare && block.end()[-2].kind != kDeclare) {
      FailAt(block.back().where,
             "Variable declarations are allowed only at the start of a block or script");
    }
    if (!Accept(";")) break;
  }
  return block;
}

ast::Statement Parser::Statement() {
  RefuseAny({"EXPORT DATA WITH CONNECTION", "EXPORT MODEL", "GRANT", "REVOKE", "UNDROP"});
  const size_t first = next_;
  ast::Statement statement{.where = Here()};
  if (Sees("SELECT") || Sees("WITH") || Sees("(") || Sees("FROM")) {
    statement.type_name = "SELECT";
    statement.query = Query();
  } else if (Sees("INSERT") || Sees("UPDATE") || Sees("DELETE") || Sees("MERGE")) {
    Dml(statement);
  } else if (Sees("CREATE") || Sees("ALTER") || Sees("DROP")) {
    Ddl(statement);
  } else if (Accept("LOAD DATA")) {
    LoadData(statement);
  } else if (!SimpleStatement(statement) && !ControlStatement(statement)) {
    Unexpected();
  }
  statement.text = TextSince(first);
  return statement;
}

bool Parser::SimpleStatement(ast::Statement& statement) {
  if (Accept("TRUNCATE TABLE")) {
    statement.kind = kTruncate;
    statement.type_name = "TRUNCATE_TABLE";
    statement.names = TablePath();
  } else if (Accept("EXPORT DATA")) {
    // Its parts are those of CREATE TABLE AS.
    statement.kind = kDdl;
    statement.type_name = "EXPORT_DATA";
    statement.ddl = std::make_shared<ast::Ddl>();
    Expect("OPTIONS");
    statement.ddl->options = OptionList();
    Expect("AS");
    statement.ddl->query = Query();
  } else if (Sees("BEGIN TRANSACTION") || Sees("BEGIN ;") || Sees("COMMIT") || Sees("ROLLBACK")) {
    const std::string verb = Take().key;
    Accept("TRANSACTION");
    statement.kind = verb == "BEGIN" ? kBeginTransaction : verb == "COMMIT" ? kCommit : kRollback;
    statement.type_name = verb + "_TRANSACTION";
  } else if (Accept("ASSERT")) {
    statement.kind = kAssert;
    statement.type_name = "ASSERT";
    const size_t first = next_;
    statement.expr = Expression();
    statement.label = "Assertion failed: " + TextSince(first);
    if (Accept("AS")) statement.label = StringLiteral();
  } else if (Accept("DECLARE")) {
    statement.kind = kDeclare;
    statement.names = Names();
    if (!Sees("DEFAULT")) statement.type = PlainType();
    if (Accept("DEFAULT")) statement.expr = Expression();
  } else if (Accept("SET")) {
    statement.kind = Accept("@@") ? kSetSystemVariable : kSet;
    statement.names = Sees("(") ? NamesInParentheses() : ast::Path{Name()};
    Expect("=");
    statement.expr = Expression();
  } else if (Accept("RETURN")) {
    statement.kind = kReturn;
  } else if (Sees("BREAK") || Sees("LEAVE") || Sees("CONTINUE") || Sees("ITERATE")) {
    statement.kind = Sees("BREAK") || Sees("LEAVE") ? kBreak : kContinue;
    Take();
    if (SeesName()) statement.label = Name();
  } else if (Accept("RAISE")) {
    statement.kind = kRaise;
    if (Accept("USING MESSAGE =")) statement.expr = Expression();
  } else if (Accept("CALL")) {
    statement.kind = kCall;
    statement.names = TablePath();
    Expect("(");
    if (!Sees(")")) statement.args = AliasedExpressions();
    Expect(")");
  } else if (Accept("EXECUTE IMMEDIATE")) {
    statement.kind = kExecute;
    statement.expr = Expression();
    if (Accept("INTO")) statement.names = Names();
    if (Accept("USING")) statement.args = AliasedExpressions();
  } else {
    return false;
  }
  return true;
}

bool Parser::ControlStatement(ast::Statement& statement) {
  if (SeesName() && Sees(":", 1)) {
    statement.label = Name();
    Take();
  }
  const auto body = [&](ast::Statement::Kind kind, std::string_view end) {
    statement.kind = kind;
    statement.body = Statements();
    Expect(end);
  };
  if (Sees("IF") || Sees("CASE")) {
    Conditional(statement, Take().key == "CASE");
  } else if (Accept("BEGIN")) {
    statement.kind = kBlock;
    statement.body = Statements();
    if (Accept("EXCEPTION WHEN ERROR THEN")) statement.handler = Statements();
    Expect("END");
  } else if (Accept("LOOP")) {
    body(kLoop, "END LOOP");
  } else if (Accept("WHILE")) {
    statement.expr = Expression();
    Expect("DO");
    body(kLoop, "END WHILE");
  } else if (Accept("REPEAT")) {
    body(kLoop, "UNTIL");
    statement.until = Expression();
    Expect("END REPEAT");
  } else if (Accept("FOR")) {
    statement.names = {Name()};
    Expect("IN");
    statement.query = QueryInParentheses();
    Expect("DO");
    body(kFor, "END FOR");
  } else {
    return false;
  }
  if (!statement.label.empty() && SeesName()) Take();
  return true;
}

void Parser::Conditional(ast::Statement& statement, bool is_case) {
  statement.kind = kIf;
  const ast::ExprPtr subject = is_case && !Sees("WHEN") ? Expression() : nullptr;
  if (is_case) Expect("WHEN");
  do {
    ast::ExprPtr test = Expression();
    if (subject) test = ast::MakeCall("$=", test->where, {subject, test});
    Expect("THEN");
    statement.branches.push_back({test, Statements()});
  } while (Accept(is_case ? "WHEN" : "ELSEIF"));
  if (Accept("ELSE")) statement.branches.push_back({nullptr, Statements()});
  Expect(is_case ? "END CASE" : "END IF");
}

void Parser::Dml(ast::Statement& statement) {
  statement.kind = kDml;
  const std::string verb = statement.type_name = Take().key;
  ast::Dml& dml = *(statement.dml = std::make_shared<ast::Dml>());
  if (verb != "UPDATE") Accept(verb == "DELETE" ? "FROM" : "INTO");
  dml.target.where = Here();
  dml.target.path = TablePath();
  if (verb == "INSERT") return Insertion(dml.actions.emplace_back());
  dml.target.alias = OptionalAlias();
  if (verb == "MERGE") {
    Expect("USING");
    dml.source = FromItem();
    Expect("ON");
    dml.condition = Expression();
    do {
      dml.actions.push_back(MergeAction());
    } while (Sees("WHEN"));
    return;
  }
  dml.actions.push_back({.kind = ast::Action::Kind::kDelete});
  if (verb == "UPDATE") {
    Assignments(dml.actions[0]);
    if (Accept("FROM")) dml.source = From();
  }
  if (!Accept("WHERE")) FailAt(statement.where, verb, " must have a WHERE clause");
  dml.condition = Expression();
}

void Parser::Insertion(ast::Action& action) {
  if (Sees("(") && !SeesQuery()) action.columns = NamesInParentheses();
  if (action.when == ast::Action::When::kNotInTarget && Accept("ROW")) return;
  if (action.when == ast::Action::When::kMatched && !Sees("VALUES")) {
    action.query = Query();
    return;
  }
  Expect("VALUES");
  do {
    ast::Exprs& row = action.rows.emplace_back();
    Expect("(");
    do {
      row.push_back(Sees("DEFAULT") ? ast::MakeExpr(ast::Expr::Kind::kDefault, Take().where)
                                    : Expression());
    } while (Accept(","));
    Expect(")");
  } while (action.when == ast::Action::When::kMatched && Accept(","));
}

void Parser::Assignments(ast::Action& action) {
  action.kind = ast::Action::Kind::kUpdate;
  Expect("SET");
  do {
    ast::ExprPtr target = Postfix();
    Expect("=");
    action.assignments.push_back(
        {target,
         Sees("DEFAULT") ? ast::MakeExpr(ast::Expr::Kind::kDefault, Take().where) : Expression()});
  } while (Accept(","));
}

ast::Action Parser::MergeAction() {
  ast::Action action;
  Expect("WHEN");
  if (Accept("NOT MATCHED BY SOURCE")) {
    action.when = ast::Action::When::kNotInSource;
  } else if (Accept("NOT MATCHED BY TARGET") || Accept("NOT MATCHED")) {
    action.when = ast::Action::When::kNotInTarget;
  } else {
    Expect("MATCHED");
  }
  if (Accept("AND")) action.condition = Expression();
  Expect("THEN");
  if (action.when == ast::Action::When::kNotInTarget) {
    Expect("INSERT");
    Insertion(action);
  } else if (Accept("DELETE")) {
    action.kind = ast::Action::Kind::kDelete;
  } else {
    Expect("UPDATE");
    Assignments(action);
  }
  return action;
}

}  // namespace sluice::sql
