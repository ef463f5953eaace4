package sluice;

import com.google.api.services.bigquery.model.TableRow;
import com.google.api.services.bigquery.model.TableSchema;
import com.google.cloud.bigquery.storage.v1.DataFormat;
import java.util.List;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.io.gcp.bigquery.BigQueryHelpers;
import org.apache.beam.sdk.io.gcp.bigquery.BigQueryIO;
import org.apache.beam.sdk.io.gcp.bigquery.BigQueryIO.TypedRead;
import org.apache.beam.sdk.io.gcp.bigquery.BigQueryIO.Write;
import org.apache.beam.sdk.io.gcp.bigquery.InsertRetryPolicy;
import org.apache.beam.sdk.io.gcp.bigquery.RowMutationInformation;
import org.apache.beam.sdk.io.gcp.bigquery.TableRowJsonCoder;
import org.apache.beam.sdk.io.gcp.bigquery.WriteResult;
import org.apache.beam.sdk.io.gcp.pubsub.PubsubIO;
import org.apache.beam.sdk.options.Default;
import org.apache.beam.sdk.options.PipelineOptions;
import org.apache.beam.sdk.transforms.MapElements;
import org.apache.beam.sdk.values.PCollection;
import org.apache.beam.sdk.values.TypeDescriptor;
import org.apache.beam.sdk.values.TypeDescriptors;

/**
 * Moves rows from a subscription, a table or a query into a table, and publishes those that fail.
 * Nothing here is particular to Sluice.
 */
public final class Transfer {
  public interface Options extends PipelineOptions {
    String getSubscription();

    void setSubscription(String name);

    String getSourceTable();

    void setSourceTable(String name);

    String getSourceQuery();

    void setSourceQuery(String sql);

    List<String> getSelectedFields();

    void setSelectedFields(List<String> names);

    String getRowRestriction();

    void setRowRestriction(String condition);

    @Default.Enum("DIRECT_READ")
    TypedRead.Method getReadMethod();

    void setReadMethod(TypedRead.Method method);

    @Default.Enum("AVRO")
    DataFormat getFormat();

    void setFormat(DataFormat format);

    String getTable();

    void setTable(String name);

    String getSchema();

    void setSchema(String json);

    @Default.Enum("STORAGE_WRITE_API")
    Write.Method getMethod();

    void setMethod(Write.Method method);

    @Default.Enum("WRITE_APPEND")
    Write.WriteDisposition getDisposition();

    void setDisposition(Write.WriteDisposition disposition);

    /** With a key, each row is an upsert, ordered by its column "version". */
    List<String> getPrimaryKey();

    void setPrimaryKey(List<String> columns);

    String getFailedTopic();

    void setFailedTopic(String name);
  }

  private Transfer() {}

  static Pipeline build(Options options) {
    Pipeline pipeline = Pipeline.create(options);
    WriteResult result = read(pipeline, options).apply(write(options));
    if (options.getFailedTopic() != null) {
      failures(result, options.getMethod())
          .apply(PubsubIO.writeStrings().to(options.getFailedTopic()));
    }
    return pipeline;
  }

  private static PCollection<TableRow> read(Pipeline pipeline, Options options) {
    if (options.getSubscription() != null) {
      return pipeline
          .apply(PubsubIO.readStrings().fromSubscription(options.getSubscription()))
          .apply(
              "Parse",
              MapElements.into(TypeDescriptor.of(TableRow.class))
                  .via(json -> BigQueryHelpers.fromJsonString(json, TableRow.class)))
          .setCoder(TableRowJsonCoder.of());
    }
    TypedRead<TableRow> read =
        BigQueryIO.readTableRows()
            .withMethod(options.getReadMethod())
            .withFormat(options.getFormat());
    if (options.getSourceQuery() != null) {
      return pipeline.apply(read.fromQuery(options.getSourceQuery()).usingStandardSql());
    }
    if (options.getSelectedFields() != null) {
      read = read.withSelectedFields(options.getSelectedFields());
    }
    if (options.getRowRestriction() != null) {
      read = read.withRowRestriction(options.getRowRestriction());
    }
    return pipeline.apply(read.from(options.getSourceTable()));
  }

  private static Write<TableRow> write(Options options) {
    Write<TableRow> write =
        BigQueryIO.writeTableRows()
            .to(options.getTable())
            .withSchema(BigQueryHelpers.fromJsonString(options.getSchema(), TableSchema.class))
            .withCreateDisposition(Write.CreateDisposition.CREATE_IF_NEEDED)
            .withWriteDisposition(options.getDisposition())
            .withMethod(options.getMethod());
    if (options.getMethod() == Write.Method.STREAMING_INSERTS) {
      return write
          .withExtendedErrorInfo()
          .withFailedInsertRetryPolicy(InsertRetryPolicy.retryTransientErrors());
    }
    if (options.getPrimaryKey() == null) {
      return write;
    }
    return write
        .withPrimaryKey(options.getPrimaryKey())
        .withRowMutationInformationFn(
            row ->
                RowMutationInformation.of(
                    RowMutationInformation.MutationType.UPSERT, row.get("version").toString()));
  }

  private static PCollection<String> failures(WriteResult result, Write.Method method) {
    var toText = MapElements.into(TypeDescriptors.strings());
    if (method == Write.Method.STREAMING_INSERTS) {
      return result
          .getFailedInsertsWithErr()
          .apply(toText.via(failed -> describe(failed.getRow(), failed.getError().toString())));
    }
    return result
        .getFailedStorageApiInserts()
        .apply(toText.via(failed -> describe(failed.getRow(), failed.getErrorMessage())));
  }

  private static String describe(TableRow row, String error) {
    return BigQueryHelpers.toJsonString(new TableRow().set("row", row).set("error", error));
  }
}
