package org.apache.beam.runners.flink;

import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Stands in for the class of this name in Beam's job server. Its job has one task, which hands the
 * graph in the jar to the program that the TaskManager's GRAPH_RUNNER names.
 */
public class FlinkPipelineRunner {
  public static void main(String[] arguments) throws Exception {
    StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
    flink.fromData(1).map(FlinkPipelineRunner::runGraph).print();
    flink.execute("stand-in");
  }

  private static Integer runGraph(Integer element) throws Exception {
    Path graph = Files.createTempFile("graph", ".json"), log = Files.createTempFile("graph", ".log");
    String name = "/BEAM-PIPELINE/pipeline/pipeline.json";
    try (InputStream packed = FlinkPipelineRunner.class.getResourceAsStream(name)) {
      Files.write(graph, packed.readAllBytes());
    }
    Process runner =
        new ProcessBuilder(System.getenv("GRAPH_RUNNER"), graph.toString())
            .redirectErrorStream(true)
            .redirectOutput(log.toFile())
            .start();
    try {
      if (runner.waitFor() != 0) {
        throw new RuntimeException(Files.readString(log));
      }
    } finally {
      runner.destroyForcibly();
    }
    return element;
  }
}
