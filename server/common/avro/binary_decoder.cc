#include <bit>

#include <utf8_validity.h>

#include "server/common/avro/datum.h"
#include "server/common/fault.h"
#include "server/common/status.h"
#include "server/common/wire.h"

namespace sluice::avro {
namespace {

// Nulls and empty records take no bytes, so a tiny datum could otherwise hold billions of values.
constexpr size_t kFreeValues = 100'000;
constexpr size_t kValuesPerByte = 32;

class BinaryDecoder {
 public:
  BinaryDecoder(std::string_view input, size_t& values_left, Visitor* visitor)
      : input_(input), values_left_(values_left), visitor_(visitor) {}

  absl::Status Decode(const Node& type) {
    return Value(type, 0) ? absl::OkStatus() : fault_.status();
  }
  std::string_view rest() const { return input_.rest(); }

 private:
  bool Value(const Node& node, int depth) {
    if (depth > kMaxDepth) return fault_.Set("values nest more than ", kMaxDepth, " deep");
    if (values_left_-- == 0) return fault_.Set("too many values take no bytes");
    switch (node.type) {
      case Type::kNull:
        if (visitor_ != nullptr) visitor_->OnNull();
        return true;
      case Type::kBoolean:
      case Type::kInt:
      case Type::kLong:
      case Type::kEnum:
        return Integer(node);
      case Type::kFloat:
        return Real<float>(node);
      case Type::kDouble:
        return Real<double>(node);
      case Type::kBytes:
      case Type::kString:
      case Type::kFixed:
        return Bytes(node);
      case Type::kUnion: {
        int64_t branch = 0;
        return Index(node, branch) && Value(*node.members[branch].type, depth);
      }
      case Type::kRecord:
      case Type::kArray:
      case Type::kMap:
        break;
    }
    if (visitor_ != nullptr) visitor_->OnBegin(node);
    if (!(node.type == Type::kRecord ? Fields(node, depth) : Blocks(node, depth))) return false;
    if (visitor_ != nullptr) visitor_->OnEnd(node);
    return true;
  }

  bool Integer(const Node& node) {
    int64_t value = 0;
    if (node.type == Type::kBoolean) {
      std::string_view byte;
      if (!Take(1, byte)) return false;
      value = static_cast<uint8_t>(byte[0]);
      if (value > 1) return fault_.Set(value, " is not a boolean");
    } else if (!(node.type == Type::kEnum ? Index(node, value) : Long(value))) {
      return false;
    } else if (node.type == Type::kInt && !std::in_range<int32_t>(value)) {
      return fault_.Set(value, " is out of range for int");
    }
    if (visitor_ != nullptr) visitor_->OnInteger(node, value);
    return true;
  }

  template <typename Number>
  bool Real(const Node& node) {
    std::string_view bytes;
    if (!Take(sizeof(Number), bytes)) return false;
    Number value = 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    if (visitor_ != nullptr) visitor_->OnReal(node, value);
    return true;
  }

  bool Bytes(const Node& node) {
    std::string_view value;
    const bool read = node.type == Type::kFixed    ? Take(node.size, value)
                      : node.type == Type::kString ? Text(value)
                                                   : Sized(value);
    if (read && visitor_ != nullptr) visitor_->OnBytes(node, value);
    return read;
  }

  bool Fields(const Node& node, int depth) {
    for (const Member& field : node.members) {
      if (visitor_ != nullptr) visitor_->OnMember(node, field.name);
      if (!Value(*field.type, depth + 1)) return fault_.InField(field.name);
    }
    return true;
  }

  // blocks := { count [size] item* } 0      where a negative count announces the size in bytes
  bool Blocks(const Node& node, int depth) {
    for (size_t index = 0;;) {
      int64_t count = 0;
      int64_t size = 0;
      if (!Long(count) || (count < 0 && !Long(size))) return false;
      if (count == 0) return true;
      const size_t before = input_.rest().size();
      for (int64_t left = count; left != 0; left += count < 0 ? 1 : -1) {
        if (!Item(node, index++, depth)) return false;
      }
      if (count < 0 && std::cmp_not_equal(before - input_.rest().size(), size)) {
        return fault_.Set("a block is not the ", size, " bytes that it claims to be");
      }
    }
  }

  bool Item(const Node& node, size_t index, int depth) {
    std::string_view key;
    if (node.type == Type::kMap && !Text(key)) return false;
    if (visitor_ != nullptr) visitor_->OnMember(node, key);
    if (Value(*node.element, depth + 1)) return true;
    return node.type == Type::kMap ? fault_.InEntry(key) : fault_.InItem(index);
  }

  bool Long(int64_t& value) {
    const std::string_view rest = input_.rest();
    uint64_t zigzag = 0;
    if (!input_.Varint(zigzag) && rest.size() < 10) return Truncated();
    if (rest.size() - input_.rest().size() >= 10 && static_cast<uint8_t>(rest[9]) > 1) {
      return fault_.Set("a number is longer than 64 bits");
    }
    value = std::bit_cast<int64_t>((zigzag >> 1) ^ -(zigzag & 1));
    return true;
  }

  bool Index(const Node& node, int64_t& index) {
    if (!Long(index)) return false;
    if (index >= 0 && index < std::ssize(node.members)) return true;
    return fault_.Set("index ", index, " is out of range for ", node.name);
  }

  bool Sized(std::string_view& bytes) {
    int64_t size = 0;
    if (!Long(size)) return false;
    return size < 0 ? fault_.Set("the length ", size, " is negative") : Take(size, bytes);
  }

  bool Text(std::string_view& text) {
    return Sized(text) &&
           (utf8_range::IsStructurallyValid(text) || fault_.Set("a string is not UTF-8"));
  }

  bool Take(uint64_t size, std::string_view& bytes) {
    return input_.Bytes(size, bytes) || Truncated();
  }
  bool Truncated() { return fault_.Set("the data ends too soon"); }

  wire::Reader input_;
  size_t& values_left_;
  Visitor* const visitor_;
  Fault fault_;
};

}  // namespace

DatumReader::DatumReader(std::string_view datums)
    : rest_(datums), values_left_(kFreeValues + kValuesPerByte * datums.size()) {}

absl::Status DatumReader::Next(const Node& type, Visitor* visitor) {
  BinaryDecoder decoder(rest_, values_left_, visitor);
  absl::Status decoded = decoder.Decode(type);
  rest_ = decoder.rest();
  return decoded;
}

absl::Status DecodeBinary(const Node& type, std::string_view datum, Visitor* visitor) {
  DatumReader reader(datum);
  RETURN_IF_ERROR(reader.Next(type, visitor));
  if (reader.done()) return absl::OkStatus();
  return InvalidArgument(reader.bytes_left(), " bytes follow the end of the datum");
}

}  // namespace sluice::avro
