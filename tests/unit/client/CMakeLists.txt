sluice_test(client Sluice::testing)
