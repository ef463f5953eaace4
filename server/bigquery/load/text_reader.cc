#include "server/bigquery/load/text_reader.h"

#include <algorithm>
#include <ranges>
#include <thread>
#include <utility>

#include "server/common/errand.h"
#include "server/sql/error.h"

namespace sluice::bigquery::load {
namespace {

constexpr int64_t kLargestPiece = 6 << 20;

// More would outrun the one thread that stores the rows.
size_t PiecesAtOnce() { return std::clamp(std::thread::hardware_concurrency(), 3U, 5U) - 1; }

}  // namespace

struct TextReader::Piece {
  explicit Piece(const TextReader& whole)
      : sink(whole.sink_, tally), reader(whole.ForPiece(sink)) {}

  // Nothing if a record is bad, or if the rows are too many for a run.
  std::optional<NewRows> Read() {
    try {
      if (reader->ReadRecords() || tally.bad_records > 0) return std::nullopt;
      return sink.Take();
    } catch (const sql::Error&) {
      return std::nullopt;
    }
  }

  Tally tally;
  RowSink sink;
  const std::unique_ptr<TextReader> reader;
  std::optional<Errand<std::optional<NewRows>>> reading;
};

TextReader::TextReader(const File& file, RowSink& sink, TextInput input)
    : file_(file), sink_(sink), input_(std::move(input)) {}

TextReader::~TextReader() = default;

bool TextReader::Read() {
  const bool whole_run = sink_.batch().size() == 0;
  const int64_t begin = input_.offset();
  if (!ReadRecords()) return false;
  // A piece is a little less than a run, so that it still fits if its rows are shorter.
  if (whole_run && sink_.workers() != nullptr && --runs_to_wait_ <= 0)
    piece_bytes_ = std::min(kLargestPiece, (input_.offset() - begin) * 7 / 8);
  return true;
}

std::optional<NewRows> TextReader::TakeReadAhead() {
  if (piece_bytes_ == 0) return std::nullopt;
  if (pieces_.empty()) {
    while (pieces_.size() < PiecesAtOnce() && StartPiece(nullptr)) continue;
  }
  std::optional<NewRows> rows = pieces_.empty() ? std::nullopt : pieces_.front()->reading->Take();
  if (!rows) {
    AbandonPieces();
    return std::nullopt;
  }
  std::unique_ptr<Piece> done = std::move(pieces_.front());
  pieces_.pop_front();
  input_.Consume(0, done->reader->input_.lines());
  sink_.Count(*rows);
  StartPiece(std::move(done));
  return rows;
}

bool TextReader::StartPiece(std::unique_ptr<Piece> piece) {
  if (piece == nullptr) piece = std::make_unique<Piece>(*this);
  if (!input_.Cut(piece_bytes_, piece->reader->input_)) return false;
  piece->reading.emplace(sink_.workers(), [&piece = *piece] { return piece.Read(); });
  pieces_.push_back(std::move(piece));
  return true;
}

void TextReader::AbandonPieces() {
  for (const std::unique_ptr<Piece>& piece : std::views::reverse(pieces_)) {
    piece->reading.reset();
    input_.PutBack(piece->reader->input_);
  }
  pieces_.clear();
  piece_bytes_ = 0;
  runs_to_wait_ = std::exchange(runs_in_order_, 2 * runs_in_order_);
}

}  // namespace sluice::bigquery::load
