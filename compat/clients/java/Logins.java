import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Takes a topic and files of settings. With each file it writes that file's name and reads it back. With the one named
 * "again" it goes on writing until a connection has logged in a second time.
 */
public final class Logins {
    private Logins() {}

    public static void main(String[] arguments) throws Exception {
        var partition = new TopicPartition(arguments[0], 0);
        String token = "file://" + Path.of(arguments[1]).resolveSibling("jwt");
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", token);
        for (String file : List.of(arguments).subList(1, arguments.length)) {
            var settings = new Properties();
            try (var reader = Files.newBufferedReader(Path.of(file))) {
                settings.load(reader);
            }
            roundTrip(settings, partition, Path.of(file).getFileName().toString());
        }
    }

    private static void roundTrip(Properties settings, TopicPartition partition, String name) throws Exception {
        var record = new ProducerRecord<String, String>(partition.topic(), name + " ".repeat(100_000));
        long offset;
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            offset = producer.send(record).get().offset();
            while (name.equals("again") && !hasLoggedInAgain(producer)) {
                Thread.sleep(200);
                producer.send(record).get();
            }
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, offset);
            String value = consumer.poll(Duration.ofMinutes(1)).iterator().next().value();
            if (!value.equals(record.value()) || consumer.listTopics().containsKey("hidden")) {
                throw new AssertionError(name + " reads another value, or has more rights than its user");
            }
        }
    }

    private static boolean hasLoggedInAgain(KafkaProducer<?, ?> producer) {
        return producer.metrics().values().stream()
                .filter(metric -> metric.metricName().name().equals("successful-reauthentication-total"))
                .anyMatch(metric -> (double) metric.metricValue() > 0);
    }
}
