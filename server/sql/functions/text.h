#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/sql/functions/function.h"

// Values as text, and conversions between types.
namespace sluice::sql {

// As CAST to STRING gives it, for a value that is not NULL and has no parts except a RANGE's.
std::string ToText(const Value& value, const Type& type);
// As CAST from STRING reads it; also JSON.
Value FromText(std::string_view text, const Type& type);
// As a literal of GoogleSQL.
std::string ToLiteral(const Value& value, const Type& type);

bool CanCast(const Type& from, const Type& to);
Value CastValue(const Value& value, const Type& from, const Type& to);

// Compact JSON, as TO_JSON_STRING gives it.
void AppendJson(std::string& out, const Value& value, const Type& type);

// The kernels of FORMAT and of CAST with FORMAT.
Value Format(const Call& call);
Value CastByFormat(const Call& call);
// A date or time format of CAST as one of PARSE_TIMESTAMP.
std::string TranslateTimeFormat(std::string_view format);

std::string Normalize(std::string_view text, bool composed, bool compatible, bool fold_case);
// Bytes that compare as strings do under the collation und:ci.
std::string CollationKey(std::string_view text);

}  // namespace sluice::sql
