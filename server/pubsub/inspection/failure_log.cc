#include "server/pubsub/inspection/failure_log.h"

#include <re2/re2.h>

#include "server/common/fault.h"
#include "server/common/log.h"

namespace sluice::pubsub {
namespace {

constexpr absl::Duration kQuietTime = absl::Seconds(10);

}  // namespace

void FailureLog::Report(std::string_view resource, std::string_view problem, Quotes quotes,
                        absl::Time real_now) {
  // Up to the last quote, since the data may have quotes of its own, or to where it was cut off.
  static const LazyRE2 kQuoted = {"(?s) '(.*'|.*)"};
  // A value that starts a reason, or a map's key in a path, as Quote writes them.
  static const LazyRE2 kQuotedValue = {R"re((: |\[)"(?:[^"\\]|\\.)*"?)re"};
  latest_ = Shorten(problem);
  if (real_now < quiet_until_) {
    ++unlogged_;
    return;
  }
  quiet_until_ = real_now + kQuietTime;
  std::string line = latest_;
  if (quotes == Quotes::kData) {
    RE2::GlobalReplace(&line, *kQuotedValue, R"(\1"...")");
    RE2::Replace(&line, *kQuoted, " '...'");
  }
  if (unlogged_ > 0) absl::StrAppend(&line, " (", unlogged_, " more since the last warning)");
  unlogged_ = 0;
  log::Warning(absl::StrCat(resource, ": ", line));
}

}  // namespace sluice::pubsub
