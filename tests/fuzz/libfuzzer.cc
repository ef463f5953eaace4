// Hands one target to libFuzzer: fuzz --target=NAME [FLAG...] CORPUS_FOLDER|INPUT

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/fuzz/fuzz.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

const sluice::fuzz::Target* target = nullptr;
const sluice::fuzz::Mutator* mutator = nullptr;

}  // namespace

// Without a known target, it lists them.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::span<char*> given(*arguments, *count);
  for (const auto& candidate : sluice::fuzz::Targets()) {
    if (given.size() > 2 && given[1] == "--target=" + std::string(candidate.name))
      target = &candidate;
  }
  if (target == nullptr) {
    for (const auto& candidate : sluice::fuzz::Targets()) std::cout << candidate.name << "\n";
    std::exit(given.size() > 1 ? 2 : 0);
  }
  const std::vector<std::string> seeds = target->seeds();
  if (const std::filesystem::path corpus = given.back(); std::filesystem::is_directory(corpus)) {
    for (size_t i = 0; i < seeds.size(); ++i)
      std::ofstream(corpus / ("seed-" + std::to_string(i))) << seeds[i];
  }
  mutator = new sluice::fuzz::Mutator(seeds);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->Run({reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned int seed) {
  std::mt19937 random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string changed = mutator->Mutate({data, data + size}, random);
  return changed.copy(reinterpret_cast<char*>(data), max_size);
}
