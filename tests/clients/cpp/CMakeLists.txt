sluice_protos(test_row_protos row.proto)
sluice_test(cpp_clients Sluice::testing sluice_test_row_protos google-cloud-cpp::bigquery
            google-cloud-cpp::pubsub nlohmann_json::nlohmann_json)
