import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A member of a group that prints each committed record and then commits it, until a byte comes on standard input.
 * Takes an address, a group, auto.offset.reset and topics.
 */
public final class GroupReader {
    private GroupReader() {}

    public static void main(String[] arguments) throws IOException {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "group.id", arguments[1],
                "auto.offset.reset", arguments[2],
                "enable.auto.commit", false,
                "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(arguments).subList(3, arguments.length));
            while (System.in.available() == 0) {
                var records = consumer.poll(Duration.ofMillis(100));
                for (var each : records) {
                    System.out.println(each.topic() + " " + each.partition() + " " + each.offset() + " " + each.value());
                }
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }
}
