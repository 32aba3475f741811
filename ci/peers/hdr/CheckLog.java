import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.HistogramLogReader;

/** Reads NAME.hlog for each NAME given, and fails unless it agrees with the report in NAME.json. */
public final class CheckLog {
    private static final Map<String, Double> PERCENTILES =
            Map.of("p50", 50.0, "p90", 90.0, "p99", 99.0, "p999", 99.9, "max", 100.0);

    public static void main(String[] names) throws IOException {
        for (String name : names) {
            JsonObject report =
                    JsonParser.parseString(Files.readString(Path.of(name + ".json"))).getAsJsonObject();
            List<JsonElement> results =
                    report.has("results") ? report.getAsJsonArray("results").asList() : List.of(report);
            List<Histogram> runs = read(name + ".hlog");
            check(runs.size() == results.size(), name + ": " + runs.size() + " runs in the log");
            for (int i = 0; i < runs.size(); i++) {
                compare(runs.get(i), results.get(i).getAsJsonObject().getAsJsonObject("latency_us"));
            }
        }
    }

    /** The sum of each tag's intervals, in the order of the log. */
    private static List<Histogram> read(String file) throws IOException {
        Map<String, Histogram> runs = new LinkedHashMap<>();
        try (HistogramLogReader log = new HistogramLogReader(file)) {
            for (Histogram part; (part = (Histogram) log.nextIntervalHistogram()) != null; ) {
                long age = System.currentTimeMillis() - part.getStartTimeStamp();
                check(age >= 0 && age < 3_600_000, "an interval started " + age + " ms ago");
                Histogram run = runs.putIfAbsent(part.getTag(), part);
                if (run != null) {
                    run.setAutoResize(true);
                    run.add(part);
                }
            }
        }
        return new ArrayList<>(runs.values());
    }

    private static void compare(Histogram run, JsonObject latency) {
        long count = run.getTotalCount();
        check(count > 0 && count == latency.get("count").getAsLong(), count + " samples for " + latency);
        // The libraries may round a rank that falls between two samples differently.
        double oneSample = 100.0 / count;
        PERCENTILES.forEach((key, percentile) -> {
            long reported = Math.round(latency.get(key).getAsDouble() * 1000);
            long low = run.getValueAtPercentile(percentile);
            long high = run.getValueAtPercentile(percentile + oneSample);
            check(low <= reported && reported <= high, key + " is " + low + " ns for " + latency);
        });
        System.out.printf("%s: %d samples agree%n", run.getTag() == null ? "untagged" : run.getTag(), count);
    }

    private static void check(boolean holds, String otherwise) {
        if (!holds) {
            throw new AssertionError(otherwise);
        }
    }
}
