#include "server/sql/syntax/parser.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "server/sql/limits.h"
#include "server/values/text.h"

namespace sluice::sql {
namespace {

std::string Describe(const Token& token) {
  switch (token.kind) {
    case Token::Kind::kEnd:
      return "end of script";
    case Token::Kind::kReserved:
      return "keyword " + token.key;
    case Token::Kind::kWord:
    case Token::Kind::kQuotedName:
      return absl::StrCat("identifier \"", Excerpt(token.text), "\"");
    case Token::Kind::kString:
    case Token::Kind::kBytes:
      return absl::StrCat("string literal '", Excerpt(token.text), "'");
    case Token::Kind::kInteger:
      return absl::StrCat("integer literal \"", Excerpt(token.text), "\"");
    default:
      return absl::StrCat("\"", Excerpt(token.text), "\"");
  }
}

bool HasParameters(const ast::ColumnDefinition& column) {
  return !column.parameters.empty() || std::ranges::any_of(column.parts, HasParameters);
}

}  // namespace

namespace ast {

ExprPtr MakeExpr(Expr::Kind kind, Location where, Exprs args) {
  auto expr = std::make_shared<Expr>();
  expr->kind = kind;
  expr->where = where;
  for (const ExprPtr& arg : args) expr->depth = std::max(expr->depth, arg->depth + 1);
  if (expr->depth > limits::kPlanDepth)
    FailAt(where, "The expression is nested too deeply; the limit is ", limits::kPlanDepth);
  expr->args = std::move(args);
  return expr;
}

ExprPtr MakeCall(std::string_view name, Location where, Exprs args) {
  ExprPtr call = MakeExpr(Expr::Kind::kCall, where, std::move(args));
  call->path = {std::string(name)};
  return call;
}

ExprPtr MakeName(std::string name, Location where) {
  ExprPtr expr = MakeExpr(Expr::Kind::kName, where);
  expr->name = std::move(name);
  return expr;
}

ExprPtr MakeLiteral(Value value, Type type, Location where) {
  ExprPtr literal = MakeExpr(Expr::Kind::kLiteral, where);
  literal->value = std::move(value);
  literal->type = std::move(type);
  return literal;
}

}  // namespace ast

Parser::Nesting::Nesting(Parser& parser) : parser_(parser) {
  if (++parser.nesting_ > limits::kSyntaxNesting) {
    FailAt(parser.Here(), "The query is nested too deeply; the limit is ", limits::kSyntaxNesting);
  }
}

ast::Block Parser::WholeScript() {
  ast::Block block = Statements();
  if (block.empty()) Unexpected();
  ExpectEnd();
  return block;
}

ast::QueryPtr Parser::WholeQuery() {
  ast::QueryPtr query = Query();
  Accept(";");
  ExpectEnd();
  return query;
}

ast::ExprPtr Parser::WholeExpression() {
  ast::ExprPtr expr = Expression();
  ExpectEnd();
  return expr;
}

Type Parser::WholeType() {
  Type type = PlainType();
  ExpectEnd();
  return type;
}

const Token& Parser::Peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& Parser::Take() {
  if (Peek().kind == Token::Kind::kEnd) Unexpected();
  return tokens_[next_++];
}

bool Parser::Sees(std::string_view words, size_t ahead) const {
  const std::string& key = Peek(ahead).key;
  if (key.empty() || !words.starts_with(key)) return false;
  if (words.size() == key.size()) return true;
  return words[key.size()] == ' ' && Sees(words.substr(key.size() + 1), ahead + 1);
}

bool Parser::Accept(std::string_view words) {
  if (!Sees(words)) return false;
  next_ += std::ranges::count(words, ' ') + 1;
  return true;
}

void Parser::Expect(std::string_view words) {
  if (Accept(words)) return;
  Unexpected(absl::ascii_isalpha(words[0]) ? absl::StrCat("keyword ", words)
                                           : absl::StrCat("\"", words, "\""));
}

void Parser::ExpectEnd() const {
  if (Peek().kind != Token::Kind::kEnd) Unexpected("end of input");
}

void Parser::Unexpected(std::string_view expected) const {
  if (Sees("|>")) throw Refusal("pipe syntax", Here());
  if (expected.empty()) FailAt(Here(), "Syntax error: Unexpected ", Describe(Peek()));
  FailAt(Here(), "Syntax error: Expected ", expected, " but got ", Describe(Peek()));
}

void Parser::RefuseAny(std::initializer_list<std::string_view> phrases) const {
  for (const std::string_view phrase : phrases) {
    if (Sees(phrase)) throw Refusal(phrase, Here());
  }
}

std::string Parser::TextSince(size_t token) const {
  return std::string(
      text_.substr(tokens_[token].begin, tokens_[next_ - 1].end - tokens_[token].begin));
}

bool Parser::SeesName(size_t ahead) const {
  return Peek(ahead).kind == Token::Kind::kWord || Peek(ahead).kind == Token::Kind::kQuotedName;
}

std::string Parser::Name() {
  if (!SeesName()) Unexpected();
  return Take().text;
}

std::string Parser::AnyWord() {
  return Peek().kind == Token::Kind::kReserved ? Take().text : Name();
}

std::string Parser::StringLiteral() {
  if (Peek().kind != Token::Kind::kString) Unexpected("string literal");
  return Quoted()->value.bytes();
}

ast::Path Parser::Names() {
  ast::Path names;
  do {
    names.push_back(Name());
  } while (Accept(","));
  return names;
}

ast::Path Parser::NamesInParentheses() {
  Expect("(");
  ast::Path names = Names();
  Expect(")");
  return names;
}

// Without quotes, a part may still hold dashes and digits, which lex as several touching tokens.
ast::Path Parser::TablePath() {
  std::string path = Name();
  while (true) {
    const Token& token = Peek();
    const bool touches = token.begin == tokens_[next_ - 1].end;
    const bool word = token.kind == Token::Kind::kWord || token.kind == Token::Kind::kReserved;
    const bool number = token.kind == Token::Kind::kInteger || token.kind == Token::Kind::kFloat;
    const bool quoted = tokens_[next_ - 1].kind == Token::Kind::kQuotedName;
    if (!Sees(".") && !(path.ends_with('.') && (word || SeesName())) &&
        !(touches && !quoted && (word || number || Sees("-") || Sees("*") || Sees(":")))) {
      break;
    }
    path += Take().text;
  }
  // A project may be scoped by a domain, whose dots do not divide the path.
  const size_t colon = path.find(':');
  const size_t scope = colon == std::string::npos ? 0 : colon;
  ast::Path parts = absl::StrSplit(std::string_view(path).substr(scope), '.');
  parts.front().insert(0, path, 0, scope);
  return parts;
}

std::string Parser::OptionalAlias() {
  if (Accept("AS")) return Name();
  const bool clause = Sees("PIVOT (") || Sees("UNPIVOT (") || Sees("UNPIVOT INCLUDE") ||
                      Sees("UNPIVOT EXCLUDE") || Sees("MATCH_RECOGNIZE (");
  return SeesName() && !clause ? Name() : "";
}

ast::ColumnDefinition Parser::TypeDefinition() {
  const Nesting nesting(*this);
  const Location where = Here();
  ast::ColumnDefinition column;
  if (Sees("ARRAY") || Sees("RANGE")) {
    const bool array = Take().key == "ARRAY";
    Expect("<");
    ColumnAttributes(column.parts.emplace_back(TypeDefinition()));
    Expect(">");
    column.type = array ? Type::Array(column.parts[0].type) : Type::Range(column.parts[0].type);
  } else if (Accept("STRUCT")) {
    std::vector<Member> members;
    if (!Accept("<>") && !Accept("< >")) {
      Expect("<");
      do {
        const bool named = SeesName() && Peek(1).kind != Token::Kind::kSymbol;
        std::string name = named ? Name() : "";
        ColumnAttributes(column.parts.emplace_back(TypeDefinition()));
        column.parts.back().name = name;
        members.push_back({std::move(name), column.parts.back().type});
      } while (Accept(","));
      Expect(">");
    }
    column.type = Type::Struct(std::move(members));
  } else {
    const std::string name = Sees("INTERVAL") ? Take().text : Name();
    const std::optional<Kind> kind = ScalarKind(name);
    if (!kind) FailAt(where, "Type not found: ", name);
    column.type = *kind;
    if (Sees("(") && Peek(1).kind == Token::Kind::kInteger) {
      do {
        Take();
        if (!absl::SimpleAtoi(Take().text, &column.parameters.emplace_back())) Unexpected();
      } while (Sees(","));
      Expect(")");
    }
  }
  return column;
}

void Parser::ColumnAttributes(ast::ColumnDefinition& column) {
  while (true) {
    RefuseAny({"COLLATE", "GENERATED"});
    if (Accept("NOT NULL")) {
      column.required = true;
    } else if (Accept("DEFAULT")) {
      const size_t first = next_;
      Binary(0);
      column.default_text = TextSince(first);
    } else if (Accept("OPTIONS")) {
      column.options = OptionList();
    } else {
      return;
    }
  }
}

Type Parser::PlainType() {
  const Location where = Here();
  const ast::ColumnDefinition column = TypeDefinition();
  if (HasParameters(column)) throw Refusal("parameterized types outside a table's columns", where);
  return column.type;
}

ast::Options Parser::OptionList() {
  ast::Options options;
  Expect("(");
  while (!Accept(")")) {
    std::string name = absl::AsciiStrToLower(AnyWord());
    Expect("=");
    options.push_back({std::move(name), Expression()});
    if (!Sees(")")) Expect(",");
  }
  return options;
}

}  // namespace sluice::sql
