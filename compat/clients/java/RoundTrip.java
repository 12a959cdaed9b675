import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes with every codec, reads it all in a group, commits and seeks by time. Takes an address, a topic and a group. */
public final class RoundTrip {
    private static final int RECORDS_PER_CODEC = 500;

    private RoundTrip() {}

    public static void main(String[] arguments) throws Exception {
        String address = arguments[0];
        String topic = arguments[1];
        Map<String, String> sent = new HashMap<>();
        for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            sent.putAll(produce(address, topic, codec));
        }

        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "group.id", arguments[2], "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            Map<String, String> read = new HashMap<>();
            while (read.size() < sent.size()) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    String earlier = read.put(record.partition() + "@" + record.offset(), record.value());
                    require(earlier == null, "each offset comes once");
                }
            }
            require(read.equals(sent), "each record is where its acknowledgement said");

            consumer.commitSync();
            var partition = new TopicPartition(topic, 0);
            long committed = consumer.committed(Set.of(partition)).get(partition).offset();
            require(committed == consumer.endOffsets(Set.of(partition)).get(partition), "the commit is at the end");
            require(consumer.offsetsForTimes(Map.of(partition, 0L)).get(partition).offset() == 0, "time 0 is first");
            var none = consumer.offsetsForTimes(Map.of(partition, Long.MAX_VALUE)).get(partition);
            require(none == null, "nothing is at the end of time");
        }
    }

    /** Returns each value by its partition and offset. */
    private static Map<String, String> produce(String address, String topic, String codec) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "compression.type", codec);
        List<Future<RecordMetadata>> reports = new ArrayList<>();
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int n = 0; n < RECORDS_PER_CODEC; n++) {
                reports.add(producer.send(new ProducerRecord<>(topic, "key " + n, value(codec, n))));
            }
        }
        Map<String, String> sent = new HashMap<>();
        for (int n = 0; n < RECORDS_PER_CODEC; n++) {
            RecordMetadata report = reports.get(n).get();
            String earlier = sent.put(report.partition() + "@" + report.offset(), value(codec, n));
            require(earlier == null, "each record has an offset of its own");
        }
        return sent;
    }

    private static String value(String codec, int n) {
        return (codec + " " + n).repeat(20);
    }

    private static void require(boolean holds, String what) {
        if (!holds) {
            throw new AssertionError("expected that " + what);
        }
    }
}
