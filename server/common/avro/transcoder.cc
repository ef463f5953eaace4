#include "server/common/avro/transcoder.h"

#include <algorithm>

#include "server/common/avro/datum.h"
#include "server/common/avro/encoder.h"
#include "server/common/status.h"

namespace sluice::avro {
namespace {

// Each item of an array or map is a block of its own, so no count need be known beforehand.
class BinaryWriter final : public Visitor {
 public:
  BinaryWriter(const Node& root, std::string& out) : expected_(&root), out_(out) {}

  void OnNull() override { Choose(nullptr); }

  void OnInteger(const Node& type, int64_t value) override {
    Choose(&type);
    type.type == Type::kBoolean ? AppendBoolean(out_, value != 0) : AppendLong(out_, value);
  }

  void OnReal(const Node& type, double value) override {
    Choose(&type);
    if (type.type == Type::kDouble) return AppendDouble(out_, value);
    const auto narrow = static_cast<float>(value);
    out_.append(reinterpret_cast<const char*>(&narrow), sizeof(narrow));
  }

  void OnBytes(const Node& type, std::string_view value) override {
    Choose(&type);
    if (type.type != Type::kFixed) AppendLong(out_, std::ssize(value));
    out_ += value;
  }

  void OnBegin(const Node& type) override { Choose(&type); }

  void OnMember(const Node& container, std::string_view key) override {
    if (container.type == Type::kRecord) {
      expected_ = container.members[container.index_by_name.at(key)].type;
      return;
    }
    expected_ = container.element;
    AppendLong(out_, 1);
    if (container.type == Type::kMap) AppendBytes(out_, key);
  }

  void OnEnd(const Node& type) override {
    if (type.type != Type::kRecord) AppendLong(out_, 0);
  }

 private:
  // Writes the index of a union's branch. No `type` means null.
  void Choose(const Node* type) {
    if (expected_->type != Type::kUnion) return;
    const auto branch = std::ranges::find_if(expected_->members, [type](const Member& member) {
      return type == nullptr ? member.type->type == Type::kNull : member.type == type;
    });
    AppendLong(out_, branch - expected_->members.begin());
  }

  const Node* expected_;
  std::string& out_;
};

}  // namespace

absl::StatusOr<std::string> JsonToBinary(const Node& type, std::string_view datum) {
  std::string binary;
  BinaryWriter writer(type, binary);
  RETURN_IF_ERROR(DecodeJson(type, datum, &writer));
  return binary;
}

}  // namespace sluice::avro
