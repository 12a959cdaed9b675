import java.time.Duration;
import org.apache.kafka.streams.tests.SmokeTestDriver;

/** The `run` command of StreamsSmokeTest, with less data than its 20,000 records in 90 seconds. */
public final class SmokeDriver {
    private static final int KEYS = 20;
    private static final int RECORDS_PER_KEY = 200;

    /** Takes the broker's address, and for how many seconds to write. */
    public static void main(String[] arguments) {
        var writing = Duration.ofSeconds(Long.parseLong(arguments[1]));
        var written = SmokeTestDriver.generate(arguments[0], KEYS, RECORDS_PER_KEY, writing);
        System.out.println("WRITTEN");
        SmokeTestDriver.verify(arguments[0], written, RECORDS_PER_KEY, true);
    }
}
