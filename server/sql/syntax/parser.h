#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/sql/syntax/ast.h"
#include "server/sql/syntax/lexer.h"

namespace sluice::sql {

// Recursive descent over GoogleSQL. Each of the public methods reads the whole text.
class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), tokens_(Tokenize(text)) {}

  ast::Block WholeScript();
  ast::QueryPtr WholeQuery();
  ast::ExprPtr WholeExpression();
  Type WholeType();

 private:
  // Counts a level of nesting while it lives.
  class Nesting {
   public:
    explicit Nesting(Parser& parser);
    Nesting(const Nesting&) = delete;
    ~Nesting() { --parser_.nesting_; }

   private:
    Parser& parser_;
  };

  // parser.cc. `words` are keywords or symbols with spaces between them.
  const Token& Peek(size_t ahead = 0) const;
  const Token& Take();
  Location Here() const { return Peek().where; }
  bool Sees(std::string_view words, size_t ahead = 0) const;
  bool Accept(std::string_view words);
  void Expect(std::string_view words);
  void ExpectEnd() const;
  [[noreturn]] void Unexpected(std::string_view expected = "") const;
  void RefuseAny(std::initializer_list<std::string_view> phrases) const;
  std::string TextSince(size_t token) const;
  bool SeesName(size_t ahead = 0) const;
  std::string Name();
  std::string AnyWord();
  std::string StringLiteral();
  ast::Path Names();
  ast::Path NamesInParentheses();
  ast::Path TablePath();
  std::string OptionalAlias();
  ast::ColumnDefinition TypeDefinition();
  void ColumnAttributes(ast::ColumnDefinition& column);
  Type PlainType();
  ast::Options OptionList();

  // parse_expression.cc
  ast::ExprPtr Expression();
  ast::Exprs Expressions();
  ast::ExprPtr Logical(bool disjunction);
  ast::ExprPtr Negation();
  ast::ExprPtr Comparison();
  ast::ExprPtr Membership(ast::ExprPtr left);
  ast::ExprPtr Like(ast::ExprPtr left);
  ast::ExprPtr Is(ast::ExprPtr left);
  ast::ExprPtr Binary(int level);
  ast::ExprPtr Unary();
  ast::ExprPtr Postfix();
  ast::ExprPtr Subscript(ast::ExprPtr operand);
  ast::ExprPtr Primary();
  ast::ExprPtr Number(bool negative);
  ast::ExprPtr Quoted();
  ast::ExprPtr Parenthesized();
  ast::ExprPtr Subquery(std::string_view kind);
  ast::ExprPtr Case();
  ast::ExprPtr Cast(bool safe);
  ast::ExprPtr Extract();
  ast::ExprPtr IntervalValue();
  ast::ExprPtr ArrayValue();
  ast::ExprPtr StructValue();
  ast::ExprPtr WithValue();
  ast::ExprPtr Call(ast::Path path, Location where);
  void Arguments(ast::Expr& call);
  ast::Window WindowSpecification();
  ast::FrameEdge Edge();
  std::vector<ast::OrderItem> OrderItems();

  // parse_query.cc
  bool SeesQuery() const;
  ast::QueryPtr Query();
  ast::QueryPtr QueryInParentheses();
  ast::QueryPtr QueryOperand();
  bool SeesSetOperator(size_t ahead = 0) const;
  void SetOperator(ast::Query& query);
  ast::Select Select();
  ast::SelectItem SelectItem();
  void GroupBy(ast::Select& select);
  ast::Exprs GroupingItem();
  std::vector<ast::Exprs> GroupingSets();
  ast::FromPtr From();
  ast::FromPtr FromItem();
  ast::FromPtr FromPrimary();
  ast::ExprPtr TableArgument();
  ast::Pivot Pivot();
  ast::Unpivot Unpivot();
  std::vector<ast::Named> AliasedExpressions();

  // parse_statement.cc
  ast::Block Statements();
  ast::Statement Statement();
  bool ControlStatement(ast::Statement& statement);
  bool SimpleStatement(ast::Statement& statement);
  void Conditional(ast::Statement& statement, bool is_case);
  void Dml(ast::Statement& statement);
  void Insertion(ast::Action& action);
  void Assignments(ast::Action& action);
  ast::Action MergeAction();

  // parse_ddl.cc
  void Ddl(ast::Statement& statement);
  void LoadData(ast::Statement& statement);
  void FileClauses(ast::Ddl& ddl);
  void TableElements(ast::Ddl& ddl);
  ast::ForeignKey Reference(ast::Path columns);
  void TableClauses(ast::Ddl& ddl);
  void Routine(ast::Ddl& ddl);
  void QueryBody(ast::Ddl& ddl);
  ast::Alteration Alteration();

  const std::string_view text_;
  const std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
  int positional_parameters_ = 0;
};

namespace ast {
ExprPtr MakeExpr(Expr::Kind kind, Location where, Exprs args = {});
ExprPtr MakeCall(std::string_view name, Location where, Exprs args);
ExprPtr MakeName(std::string name, Location where);
ExprPtr MakeLiteral(Value value, Type type, Location where);
}  // namespace ast

}  // namespace sluice::sql
