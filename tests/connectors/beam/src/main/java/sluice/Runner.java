package sluice;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Scanner;
import org.apache.beam.runners.direct.DirectOptions;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.options.PipelineOptionsFactory;

/**
 * Runs many pipelines in one JVM. A line of input holds the options of one, separated by tabs; an
 * empty line cancels the latest. A line of output is the state in which a pipeline ended.
 */
public final class Runner {
  private Runner() {}

  public static void main(String[] arguments) throws IOException {
    var input = new Scanner(System.in, StandardCharsets.UTF_8);
    PipelineResult latest = null;
    while (input.hasNextLine()) {
      String line = input.nextLine();
      try {
        if (line.isEmpty()) {
          latest.cancel();
        } else {
          latest = start(line.split("\t"));
        }
      } catch (RuntimeException failure) {
        report(failure);
      }
    }
  }

  private static PipelineResult start(String[] arguments) {
    var options = PipelineOptionsFactory.fromArgs(arguments).as(Transfer.Options.class);
    options.as(DirectOptions.class).setBlockOnRun(false);
    PipelineResult result = Transfer.build(options).run();
    Thread.ofPlatform()
        .uncaughtExceptionHandler((thread, failure) -> report(failure))
        .start(() -> System.out.println(result.waitUntilFinish()));
    return result;
  }

  private static void report(Throwable failure) {
    failure.printStackTrace();
    System.out.println(PipelineResult.State.FAILED);
  }
}
