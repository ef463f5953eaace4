// Builds a document's tree from the events of yaml-cpp and of the JSON parser.

#include <algorithm>
#include <map>
#include <sstream>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>
#include <utf8_validity.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "server/common/fault.h"
#include "server/control/config/document.h"

namespace sluice::config {
namespace {

using nlohmann::json;
using Kind = Node::Kind;

constexpr size_t kDeepestNesting = 100;
// What aliases may add to a document, counting each value as its text and kValueBytes.
constexpr size_t kMostAliasedBytes = 64 << 20;
constexpr size_t kValueBytes = 64;

class TreeBuilder {
 public:
  explicit TreeBuilder(const std::string& file) : file_(file) {}

  [[noreturn]] void Fail(int line, std::string_view message) const {
    throw Mistake(absl::StrCat(file_, ":", line, ": ", message));
  }

  [[noreturn]] void FailAsTooDeep(int line) const {
    Fail(line, absl::StrCat("Values are nested more than ", kDeepestNesting, " deep."));
  }

  void Leaf(int line, Node node, size_t anchor = 0) {
    if (!utf8_range::IsStructurallyValid(node.text)) Fail(line, "This escape is not supported.");
    const size_t bytes = kValueBytes + node.text.size();
    Finish({std::make_shared<Node>(std::move(node)), line, bytes}, anchor);
  }

  void Open(int line, Kind kind, size_t anchor = 0) {
    CheckDepth(line, 1);
    open_.push_back({{std::make_shared<Node>(kind), line, kValueBytes, 1}, anchor});
  }

  void Close() {
    Unfinished closed = std::move(open_.back());
    open_.pop_back();
    // A map's own members outrank merged ones, and the earlier of those the later.
    for (const Node::Child& merged : closed.merged) {
      if (closed.keys.insert(merged.key).second) closed.value.node->children.push_back(merged);
    }
    Finish(std::move(closed.value), closed.anchor);
  }

  void Alias(int line, size_t anchor) {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) Fail(line, "An alias cannot stand inside its own anchor.");
    Value value = found->second;
    value.line = line;
    value.node->aliased = true;
    CheckDepth(line, value.height);
    aliased_bytes_ += value.bytes;
    if (aliased_bytes_ > kMostAliasedBytes) {
      Fail(line, absl::StrCat("The aliases expand to more than ", kMostAliasedBytes >> 20,
                              " MiB or a million values."));
    }
    Finish(std::move(value), 0);
  }

  Field TakeRoot() {
    Field root(file_, root_.line, root_.node ? root_.node : std::make_shared<Node>());
    root_ = {};
    return root;
  }

 private:
  struct Value {
    std::shared_ptr<Node> node;
    int line = 1;
    size_t bytes = 0;
    size_t height = 0;
  };
  struct Unfinished {
    Value value;
    size_t anchor;
    std::optional<Value> key;
    absl::flat_hash_set<std::string> keys;
    std::vector<Node::Child> merged;
  };

  void CheckDepth(int line, size_t more) const {
    if (open_.size() + more > kDeepestNesting) FailAsTooDeep(line);
  }

  void Finish(Value value, size_t anchor) {
    if (anchor != 0) anchored_[anchor] = value;
    if (open_.empty()) {
      root_ = std::move(value);
      return;
    }
    Unfinished& parent = open_.back();
    parent.value.bytes += value.bytes;
    parent.value.height = std::max(parent.value.height, value.height + 1);
    if (parent.value.node->kind == Kind::kList) {
      parent.value.node->children.push_back({"", value.line, std::move(value.node)});
    } else if (parent.key) {
      AddMember(parent, *std::exchange(parent.key, std::nullopt), std::move(value.node));
    } else if (value.node->kind == Kind::kScalar) {
      parent.key = std::move(value);
    } else {
      Fail(value.line, "A key must be text. Put it in quotes.");
    }
  }

  void AddMember(Unfinished& map, const Value& key, std::shared_ptr<const Node> value) const {
    const std::string& name = key.node->text;
    if (name == "<<" && !key.node->quoted) {
      const auto merge = [&](const Node& from) {
        if (from.kind != Kind::kMap) Fail(key.line, "<<: Only mappings can be merged.");
        map.merged.insert(map.merged.end(), from.children.begin(), from.children.end());
      };
      if (value->kind != Kind::kList) return merge(*value);
      for (const Node::Child& item : value->children) merge(*item.node);
    } else if (map.keys.insert(name).second) {
      map.value.node->children.push_back({name, key.line, std::move(value)});
    } else {
      Fail(key.line, absl::StrCat(Shorten(name), ": This key appears twice in its mapping."));
    }
  }

  const std::string& file_;
  std::vector<Unfinished> open_;
  std::map<size_t, Value> anchored_;
  size_t aliased_bytes_ = 0;
  Value root_;
};

class YamlEvents final : public YAML::EventHandler {
 public:
  explicit YamlEvents(TreeBuilder& tree) : tree_(tree) {}

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    tree_.Leaf(mark.line + 1, {}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    tree_.Alias(mark.line + 1, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    const bool quoted = tag == "!" || tag.ends_with(":str");
    tree_.Leaf(CheckedLine(mark, tag), {Kind::kScalar, text, quoted}, anchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    tree_.Open(CheckedLine(mark, tag), Kind::kList, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    tree_.Open(CheckedLine(mark, tag), Kind::kMap, anchor);
  }
  void OnSequenceEnd() override { tree_.Close(); }
  void OnMapEnd() override { tree_.Close(); }

 private:
  int CheckedLine(const YAML::Mark& mark, const std::string& tag) const {
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org,2002:"))
      tree_.Fail(mark.line + 1, absl::StrCat("The tag ", Quote(tag), " is not supported."));
    return mark.line + 1;
  }

  TreeBuilder& tree_;
};

// yaml-cpp reads most JSON too, but slowly, and neither its comments nor its surrogate pairs.
class JsonEvents final : public json::json_sax_t {
 public:
  JsonEvents(TreeBuilder& tree, std::string_view text, int first_line)
      : tree_(tree), text_(text), input_{std::string(text)}, line_(first_line) {}

  void Parse() {
    json::sax_parse(input_, this, json::input_format_t::json, /*strict=*/true,
                    /*ignore_comments=*/true);
  }

  bool null() override { return Add({}); }
  bool boolean(bool value) override { return Add({Kind::kScalar, value ? "true" : "false"}); }
  bool number_integer(int64_t value) override { return Add({Kind::kScalar, absl::StrCat(value)}); }
  bool number_unsigned(uint64_t value) override {
    return Add({Kind::kScalar, absl::StrCat(value)});
  }
  bool number_float(double, const std::string& text) override { return Add({Kind::kScalar, text}); }
  bool string(std::string& text) override { return Add({Kind::kScalar, std::move(text), true}); }
  bool key(std::string& text) override { return string(text); }
  bool binary(json::binary_t&) override { return false; }
  bool start_object(size_t) override { return Open(Kind::kMap); }
  bool start_array(size_t) override { return Open(Kind::kList); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    tree_.Close();
    return true;
  }
  bool parse_error(size_t, const std::string&, const json::exception& error) override {
    const std::string_view what = error.what();
    const size_t reason = what.find(" - ");
    tree_.Fail(Line(),
               absl::StrCat("Invalid JSON: ",
                            Shorten(what.substr(reason == what.npos ? 0 : reason + 3)), "."));
  }

 private:
  // The last byte read may be the line end after a number, so it does not count.
  int Line() {
    const auto read =
        static_cast<size_t>(input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; counted_ + 1 < read; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }
  bool Add(Node node) {
    tree_.Leaf(Line(), std::move(node));
    return true;
  }
  bool Open(Kind kind) {
    tree_.Open(Line(), kind);
    return true;
  }

  TreeBuilder& tree_;
  const std::string_view text_;
  std::istringstream input_;
  size_t counted_ = 0;
  int line_;
};

Field ParseJson(const std::string& file, std::string_view text, int first_line = 1) {
  TreeBuilder tree(file);
  JsonEvents(tree, text, first_line).Parse();
  return tree.TakeRoot();
}

// yaml-cpp reads a whole run of open brackets, at a high price for each, before it reports the
// first. Some may stand in text, so only far too many count.
void CheckBrackets(const TreeBuilder& tree, std::string_view text) {
  size_t open = 0;
  int line = 1;
  for (const char c : text) {
    if (c == '\n') ++line;
    if ((c == ']' || c == '}') && open > 0) --open;
    if ((c == '[' || c == '{') && ++open > 1000 * kDeepestNesting) tree.FailAsTooDeep(line);
  }
}

Field ParseYaml(const std::string& file, std::string_view text) {
  TreeBuilder tree(file);
  CheckBrackets(tree, text);
  YamlEvents events(tree);
  // The marker makes yaml-cpp notice a quote that is still open at the end.
  std::istringstream input(absl::StrCat(text, text.ends_with('\n') ? "" : "\n", "...\n"));
  try {
    YAML::Parser parser(input);
    parser.HandleNextDocument(events);
    Field root = tree.TakeRoot();
    for (int more = 0; more < 2 && parser.HandleNextDocument(events); ++more) {
      if (const Field next = tree.TakeRoot(); next.node().kind != Kind::kNull)
        next.Fail("The file must be one YAML document. Check the indentation, and remove any ---.");
    }
    return root;
  } catch (const YAML::Exception& error) {
    const std::vector<std::string_view> lines =
        absl::StrSplit(absl::StripTrailingAsciiWhitespace(text), '\n');
    const int index = std::clamp(error.mark.line, 0, static_cast<int>(lines.size()) - 1);
    const char* const cause = absl::StrContains(lines[index], '\t') ? " Use spaces, not tabs."
                              : absl::StrContains(text, "\u00a0") ? " The file has no-break spaces."
                                                                  : "";
    tree.Fail(index + 1, absl::StrCat("Invalid YAML: ", Shorten(error.msg), ".", cause));
  }
}

}  // namespace

Field ParseDocument(const std::string& file, std::string_view text) {
  const bool is_json =
      absl::EndsWithIgnoreCase(file, ".json") || json::accept(text, /*ignore_comments=*/true);
  return is_json && !absl::StripAsciiWhitespace(text).empty() ? ParseJson(file, text)
                                                              : ParseYaml(file, text);
}

std::vector<Field> ParseRecords(const std::string& file, std::string_view text) {
  const std::string_view content = absl::StripLeadingAsciiWhitespace(text);
  if (content.empty()) return {};
  if (!content.starts_with('{')) return ParseDocument(file, text).Items();
  std::vector<Field> records;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (!absl::StripAsciiWhitespace(line).empty()) records.push_back(ParseJson(file, line, number));
  }
  return records;
}

}  // namespace sluice::config
