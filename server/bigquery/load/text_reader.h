#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "server/bigquery/load/formats.h"

namespace sluice::bigquery::load {

// The reader of a format whose records end with a line. Once a file has filled a run, it cuts the
// text that follows into pieces of about that size, which workers read side by side.
//
// A piece counts only if it is all good records, which also shows that the cut after it did not
// fall inside a quoted value. Otherwise its text is put back and read in order, so results and
// errors are always those of reading the file from start to end.
class TextReader : public FileReader {
 public:
  ~TextReader() override;

  bool Read() final;
  std::optional<NewRows> TakeReadAhead() final;

 protected:
  TextReader(const File& file, RowSink& sink, TextInput input);

  // As Read.
  virtual bool ReadRecords() = 0;
  // A reader like this one for a piece, which has no header.
  virtual std::unique_ptr<TextReader> ForPiece(RowSink& sink) const = 0;

  const File& file() const { return file_; }
  RowSink& sink() const { return sink_; }
  TextInput& input() { return input_; }

 private:
  struct Piece;

  // Reuses `piece` if there is one. False if no whole line is left to cut.
  bool StartPiece(std::unique_ptr<Piece> piece);
  void AbandonPieces();

  const File& file_;
  RowSink& sink_;
  TextInput input_;
  size_t piece_bytes_ = 0;  // Zero while reading in order.
  // After each failure, twice as many runs are read in order before the next attempt.
  int64_t runs_in_order_ = 1;
  int64_t runs_to_wait_ = 1;
  std::deque<std::unique_ptr<Piece>> pieces_;
};

}  // namespace sluice::bigquery::load
