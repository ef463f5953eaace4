from pyspark.sql import SparkSession


def session(address: str, java_options: str) -> SparkSession:
    return (
        SparkSession.builder.master("local[2]")
        .config("spark.driver.extraJavaOptions", java_options)
        .config("bigQueryHttpEndpoint", f"http://{address}")
        .config("bigQueryStorageGrpcEndpoint", address)
        .config("gcpAccessToken", "none")
        .config("parentProject", "my-project")
        .config("writeMethod", "direct")
        .getOrCreate()
    )
