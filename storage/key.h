#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sluice::storage {

// The keys from `begin` up to, but not including, `end`.
struct KeyRange {
  std::string begin;
  std::string end;
};

// The resource ids from `begin` up to, but not including, `end`.
struct IdRange {
  uint64_t begin = 0;
  uint64_t end = UINT64_MAX;
};

// Builds keys that sort by their parts.
//   key := family tag part*      family := 'm' | 'x'      part := be64 | bytes
// A tag is two letters: its owner (s: store, c: control, p: Pub/Sub, b: BigQuery), then the kind of
// record. The families are kept apart on disk, so churn in the first never rewrites the second.
class Key {
 public:
  static constexpr char kMetaFamily = 'm';
  static constexpr char kBulkFamily = 'x';

  // For small records: settings, positions, manifests.
  static Key Meta(std::string_view tag) { return {kMetaFamily, tag}; }
  // For users' data, which is written once and later deleted.
  static Key Bulk(std::string_view tag) { return {kBulkFamily, tag}; }

  [[nodiscard]] Key Number(uint64_t number) const {
    Key longer = *this;
    for (int shift = 56; shift >= 0; shift -= 8)
      longer.bytes_ += static_cast<char>(number >> shift);
    return longer;
  }

  // Text has no terminator, so it must be the last part.
  [[nodiscard]] Key Text(std::string_view text) const {
    Key longer = *this;
    longer.bytes_ += text;
    return longer;
  }

  // Every key that starts with this one.
  KeyRange All() const {
    std::string end = bytes_.substr(0, bytes_.find_last_not_of('\xff') + 1);
    ++end.back();
    return {bytes_, end};
  }

  // The keys whose next part is a number from `begin` up to, but not including, `end`.
  KeyRange Between(uint64_t begin, uint64_t end) const {
    return {Number(begin).bytes_, Number(end).bytes_};
  }

  KeyRange Of(IdRange ids) const { return Between(ids.begin, ids.end); }

  // The numeric part of a stored key at `index`, counted from 0.
  static uint64_t NumberAt(std::string_view key, size_t index) {
    return LastNumber(TextAfter(key, index).substr(0, 8));
  }

  // The numeric part that ends a stored key.
  static uint64_t LastNumber(std::string_view key) {
    uint64_t number = 0;
    for (const char byte : key.substr(key.size() - 8)) {
      number = number << 8 | static_cast<uint8_t>(byte);
    }
    return number;
  }

  // What follows the first `numbers` numeric parts of a stored key.
  static std::string_view TextAfter(std::string_view key, size_t numbers) {
    return key.substr(3 + 8 * numbers);
  }

  // The family and tag of a stored key.
  static Key KindOf(std::string_view key) { return {key.front(), key.substr(1, 2)}; }

  // A stored key with another first number.
  static Key WithOwner(std::string_view key, uint64_t id) {
    return KindOf(key).Number(id).Text(TextAfter(key, 1));
  }

  // NOLINTNEXTLINE(google-explicit-constructor): a key is its bytes.
  operator std::string_view() const { return bytes_; }

 private:
  Key(char family, std::string_view tag) : bytes_(1, family) { bytes_ += tag; }

  std::string bytes_;
};

}  // namespace sluice::storage
