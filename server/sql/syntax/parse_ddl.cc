#include <algorithm>

#include <absl/strings/match.h>

#include "server/sql/syntax/parser.h"

namespace sluice::sql {

void Parser::Ddl(ast::Statement& statement) {
  statement.kind = ast::Statement::Kind::kDdl;
  ast::Ddl& ddl = *(statement.ddl = std::make_shared<ast::Ddl>());
  const std::string verb = Take().key;
  const bool creates = verb == "CREATE";
  if (!creates) ddl.verb = verb == "DROP" ? ast::Ddl::Verb::kDrop : ast::Ddl::Verb::kAlter;
  ddl.replace = creates && Accept("OR REPLACE");
  ddl.temporary = creates && (Accept("TEMP") || Accept("TEMPORARY"));
  RefuseAny({"ROW ACCESS POLICY", "ALL ROW ACCESS POLICIES", "MODEL", "EXTERNAL SCHEMA",
             "SEARCH INDEX", "VECTOR INDEX", "AGGREGATE FUNCTION", "CAPACITY", "RESERVATION",
             "ASSIGNMENT", "ORGANIZATION", "PROJECT", "BI_CAPACITY"});
  for (const std::string_view object :
       {"TABLE FUNCTION", "EXTERNAL TABLE", "SNAPSHOT TABLE", "MATERIALIZED VIEW", "TABLE", "VIEW",
        "SCHEMA", "FUNCTION", "PROCEDURE"}) {
    if (ddl.object.empty() && Accept(object)) ddl.object = object;
  }
  if (ddl.object.empty()) Unexpected();
  std::ranges::replace(ddl.object, ' ', '_');
  ddl.conditional = Accept(creates ? "IF NOT EXISTS" : "IF EXISTS");
  if (ddl.replace && ddl.conditional) {
    FailAt(statement.where, "CREATE OR REPLACE and IF NOT EXISTS cannot be used together");
  }
  ddl.name = TablePath();

  if (ddl.verb == ast::Ddl::Verb::kDrop) {
    ddl.cascade = ddl.object == "SCHEMA" && !Accept("RESTRICT") && Accept("CASCADE");
  } else if (ddl.verb == ast::Ddl::Verb::kAlter) {
    do {
      ddl.alterations.push_back(Alteration());
    } while (Accept(","));
  } else if (ddl.object.ends_with("FUNCTION") || ddl.object == "PROCEDURE") {
    Routine(ddl);
  } else {
    TableClauses(ddl);
  }
  const bool filled = ddl.object == "TABLE" && ddl.query;
  statement.type_name = absl::StrCat(verb, "_", ddl.object, filled ? "_AS_SELECT" : "");
}

void Parser::TableClauses(ast::Ddl& ddl) {
  const bool view = ddl.object.ends_with("VIEW");
  if (!view && ddl.object != "EXTERNAL_TABLE" && (Sees("LIKE") || Sees("COPY") || Sees("CLONE"))) {
    ddl.derivation = Take().key;
    ddl.origin = TablePath();
    RefuseAny({"FOR SYSTEM_TIME AS OF"});
  } else if (Sees("(")) {
    TableElements(ddl);
  }
  if (ddl.object == "EXTERNAL_TABLE") FileClauses(ddl);
  RefuseAny({"DEFAULT COLLATE", "WITH CONNECTION"});
  if (Accept("PARTITION BY")) ddl.partition = Expression();
  if (Accept("CLUSTER BY")) ddl.clustering = Names();
  if (Accept("OPTIONS")) ddl.options = OptionList();
  if (view || (ddl.object == "TABLE" && Sees("AS"))) QueryBody(ddl);
}

void Parser::LoadData(ast::Statement& statement) {
  statement.kind = ast::Statement::Kind::kLoadData;
  statement.type_name = "LOAD_DATA";
  ast::Ddl& ddl = *(statement.ddl = std::make_shared<ast::Ddl>());
  ddl.replace = Accept("OVERWRITE");
  if (!ddl.replace) Expect("INTO");
  ddl.temporary = Accept("TEMP TABLE") || Accept("TEMPORARY TABLE");
  ddl.name = TablePath();
  TableClauses(ddl);
  if (!ddl.derivation.empty()) FailAt(statement.where, "LOAD DATA cannot have ", ddl.derivation);
  RefuseAny({"PARTITIONS", "OVERWRITE PARTITIONS"});
  Expect("FROM FILES");
  ddl.file_options = OptionList();
  FileClauses(ddl);
}

// A connection holds credentials, which nothing here needs.
void Parser::FileClauses(ast::Ddl& ddl) {
  while (true) {
    if (Accept("WITH CONNECTION")) {
      if (!Accept("DEFAULT")) TablePath();
    } else if (Accept("WITH PARTITION COLUMNS")) {
      ast::Ddl keys;
      if (Sees("(")) TableElements(keys);
      ddl.partition_columns = std::move(keys.columns);
    } else {
      return;
    }
  }
}

void Parser::QueryBody(ast::Ddl& ddl) {
  Expect("AS");
  const size_t first = next_;
  ddl.query = Query();
  ddl.body = TextSince(first);
}

void Parser::TableElements(ast::Ddl& ddl) {
  Expect("(");
  do {
    const std::string constraint = Sees("FOREIGN KEY", 2) && Accept("CONSTRAINT") ? Name() : "";
    if (Accept("PRIMARY KEY")) {
      ddl.primary_key = NamesInParentheses();
      Expect("NOT ENFORCED");
    } else if (Accept("FOREIGN KEY")) {
      ddl.foreign_keys.push_back(Reference(NamesInParentheses()));
      ddl.foreign_keys.back().name = constraint;
    } else {
      const std::string name = Name();
      ast::ColumnDefinition& column = ddl.columns.emplace_back();
      if (!ddl.object.ends_with("VIEW")) column = TypeDefinition();
      column.name = name;
      ColumnAttributes(column);
      if (Accept("PRIMARY KEY")) {
        Expect("NOT ENFORCED");
        ddl.primary_key = {name};
      }
      if (Sees("REFERENCES")) ddl.foreign_keys.push_back(Reference({name}));
      ColumnAttributes(column);
    }
  } while (Accept(",") && !Sees(")"));
  Expect(")");
}

ast::ForeignKey Parser::Reference(ast::Path columns) {
  Expect("REFERENCES");
  ast::ForeignKey key{.columns = std::move(columns), .table = TablePath()};
  key.referenced = NamesInParentheses();
  Expect("NOT ENFORCED");
  return key;
}

void Parser::Routine(ast::Ddl& ddl) {
  Expect("(");
  while (!Accept(")")) {
    if (!ddl.parameters.empty()) Expect(",");
    ast::Parameter& parameter = ddl.parameters.emplace_back();
    const bool mode = Sees("IN") || Sees("OUT") || Sees("INOUT");
    if (ddl.object == "PROCEDURE" && mode) parameter.mode = Take().key;
    parameter.name = Name();
    if (Sees("TABLE <")) throw Refusal("table parameters", Here());
    if (!Accept("ANY TYPE")) parameter.type = PlainType();
  }
  if (Accept("RETURNS TABLE <")) {
    do {
      const std::string name = Name();
      ddl.columns.push_back({.name = name, .type = PlainType()});
    } while (Accept(","));
    Expect(">");
  } else if (Accept("RETURNS")) {
    ddl.returns = PlainType();
  }
  if (!Accept("DETERMINISTIC")) Accept("NOT DETERMINISTIC");
  RefuseAny({"REMOTE WITH CONNECTION", "WITH CONNECTION", "LANGUAGE PYTHON"});
  ddl.javascript = Accept("LANGUAGE JS");
  if (Accept("OPTIONS")) ddl.options = OptionList();
  if (ddl.object == "TABLE_FUNCTION") return QueryBody(ddl);
  if (ddl.object == "PROCEDURE") {
    if (!Sees("BEGIN")) Unexpected("keyword BEGIN");
    ddl.body = Statement().text;
    return;
  }
  Expect("AS");
  if (ddl.javascript) {
    ddl.body = StringLiteral();
  } else {
    Expect("(");
    const size_t first = next_;
    Expression();
    ddl.body = TextSince(first);
    Expect(")");
  }
  if (Accept("OPTIONS")) ddl.options = OptionList();
}

ast::Alteration Parser::Alteration() {
  using enum ast::Alteration::Kind;
  RefuseAny({"ADD FOREIGN KEY", "ADD CONSTRAINT", "DROP CONSTRAINT", "SET DEFAULT COLLATE",
             "ADD REPLICA", "DROP REPLICA"});
  ast::Alteration change;
  const auto column = [&](ast::Alteration::Kind kind) {
    change.kind = kind;
    change.conditional = Accept(kind == kAddColumn ? "IF NOT EXISTS" : "IF EXISTS");
    return change.column.name = Name();
  };
  const auto definition = [&](const std::string& name) {
    change.column = TypeDefinition();
    change.column.name = name;
  };
  if (Accept("SET OPTIONS")) {
    change.column.options = OptionList();
  } else if (Accept("ADD COLUMN")) {
    definition(column(kAddColumn));
    ColumnAttributes(change.column);
  } else if (Accept("DROP COLUMN")) {
    column(kDropColumn);
  } else if (Accept("RENAME COLUMN")) {
    column(kRenameColumn);
    Expect("TO");
    change.names = {Name()};
  } else if (Accept("RENAME TO")) {
    change = {.kind = kRename, .names = TablePath()};
  } else if (Accept("ADD PRIMARY KEY")) {
    change = {.kind = kAddPrimaryKey, .names = NamesInParentheses()};
    Expect("NOT ENFORCED");
  } else if (Accept("DROP PRIMARY KEY")) {
    change = {.kind = kDropPrimaryKey, .conditional = Accept("IF EXISTS")};
  } else {
    Expect("ALTER COLUMN");
    const std::string name = column(kSetDefault);
    if (Accept("SET OPTIONS")) {
      change.kind = kSetColumnOptions;
      change.column.options = OptionList();
    } else if (Accept("DROP NOT NULL")) {
      change.kind = kDropNotNull;
    } else if (Accept("SET DATA TYPE")) {
      change.kind = kSetType;
      definition(name);
    } else if (!Accept("DROP DEFAULT")) {
      if (!Sees("SET DEFAULT")) Unexpected();
      Take();
      ColumnAttributes(change.column);
    }
  }
  return change;
}

}  // namespace sluice::sql
