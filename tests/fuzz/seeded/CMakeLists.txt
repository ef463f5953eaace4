sluice_test(fuzz fuzzers)
