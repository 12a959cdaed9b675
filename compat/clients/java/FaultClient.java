import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client's part in the fault harness: it carries out the orders on stdin, which faults/clients.py defines. */
public final class FaultClient implements ConsumerRebalanceListener {
    private static final Duration POLL_WAIT = Duration.ofMillis(250);

    private final String name;
    private final ExecutorService thread = Executors.newSingleThreadExecutor();
    /** Where each partition that was read since the last commit goes on. */
    private final Map<TopicPartition, OffsetAndMetadata> positions = new HashMap<>();

    private KafkaProducer<String, String> producer;
    private KafkaConsumer<String, String> consumer;

    private FaultClient(String name) {
        this.name = name;
    }

    public static void main(String[] arguments) throws Exception {
        Map<String, FaultClient> actors = new HashMap<>();
        var orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = orders.readLine()) != null; ) {
            List<String> words = List.of(line.split(" "));
            FaultClient actor = actors.computeIfAbsent(words.get(0), FaultClient::new);
            actor.thread.execute(() -> actor.answer(words.get(1), from(2, words)));
        }
        System.exit(0);
    }

    private void answer(String order, List<String> words) {
        String answer;
        try {
            answer = obey(order, words);
        } catch (RuntimeException | InterruptedException error) {
            answer = "failed # " + error + (error.getCause() == null ? "" : ": " + error.getCause());
        }
        System.out.println(name + " " + answer.replace('\n', ' '));
    }

    private String obey(String order, List<String> words) throws InterruptedException {
        return switch (order) {
            case "producer", "transactor" -> {
                if (producer != null) {
                    producer.close(Duration.ZERO);
                }
                producer = new KafkaProducer<>(settings(words), new StringSerializer(), new StringSerializer());
                if (order.equals("transactor")) {
                    producer.initTransactions();
                }
                yield "ok";
            }
            case "reader", "member" -> {
                var text = new StringDeserializer();
                consumer = new KafkaConsumer<>(settings(from(1, words)), text, text);
                List<String> items = Arrays.asList(words.get(0).split(","));
                if (order.equals("member")) {
                    consumer.subscribe(items, this);
                } else {
                    consumer.assign(items.stream().map(item -> partition(item.split(":"))).toList());
                    consumer.assignment().forEach(partition -> consumer.seek(partition, 0));
                }
                yield "ok";
            }
            case "send" -> send(words);
            case "transact" -> transact(words.get(0).equals("commit"), words.get(1).split(":"), from(2, words));
            case "poll" -> poll();
            case "commit" -> commit();
            default -> throw new IllegalArgumentException("cannot " + order);
        };
    }

    private String send(List<String> records) throws InterruptedException {
        List<Future<RecordMetadata>> reports = new ArrayList<>();
        String cause = "";
        try {
            for (String record : records) {
                String[] parts = record.split(":");
                String value = "v".repeat(Integer.parseInt(parts[3]));
                reports.add(producer.send(new ProducerRecord<>(parts[0], Integer.valueOf(parts[1]), parts[2], value)));
            }
        } catch (KafkaException | IllegalStateException error) {
            cause = error.toString();
        }
        var answer = new StringBuilder("ok");
        for (var report : reports) {
            try {
                long offset = report.get().offset();
                answer.append(" ").append(offset);
            } catch (ExecutionException error) {
                // The error is that of the last attempt, and says nothing of earlier ones.
                answer.append(" unknown");
                cause = error.getCause().toString();
            }
        }
        return answer + " unknown".repeat(records.size() - reports.size()) + " # " + cause;
    }

    // Only a consumer is meant to make a group's metadata, but this group has none.
    @SuppressWarnings("removal")
    private String transact(boolean commits, String[] offset, List<String> records) throws InterruptedException {
        producer.beginTransaction();
        String answer = send(records);
        if (!answer.endsWith("# ")) {
            return "failed " + answer.substring(answer.indexOf('#'));
        }
        var offsets = Map.of(partition(offset), new OffsetAndMetadata(Long.parseLong(offset[2])));
        producer.sendOffsetsToTransaction(offsets, new ConsumerGroupMetadata(name));
        if (!commits) {
            producer.abortTransaction();
            return "failed";
        }
        try {
            producer.commitTransaction();
        } catch (TimeoutException error) {
            return "unknown # " + error;
        }
        return answer;
    }

    private String poll() {
        var answer = new StringBuilder("ok");
        for (var record : consumer.poll(POLL_WAIT)) {
            var partition = new TopicPartition(record.topic(), record.partition());
            answer.append(word(partition, record.offset())).append(":").append(record.key());
            positions.put(partition, new OffsetAndMetadata(record.offset() + 1, record.leaderEpoch(), ""));
        }
        return answer.toString();
    }

    private String commit() {
        var offsets = Map.copyOf(positions);
        positions.clear();
        var words = new StringBuilder();
        offsets.forEach((partition, offset) -> words.append(word(partition, offset.offset())));
        try {
            consumer.commitSync(offsets);
        } catch (KafkaException error) {
            return "unknown" + words + " # " + error;
        }
        return "ok" + words;
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(positions::remove);
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

    private static String word(TopicPartition partition, long offset) {
        return " " + partition.topic() + ":" + partition.partition() + ":" + offset;
    }

    private static TopicPartition partition(String[] parts) {
        return new TopicPartition(parts[0], Integer.parseInt(parts[1]));
    }

    private static List<String> from(int start, List<String> words) {
        return words.subList(start, words.size());
    }

    private static Map<String, Object> settings(List<String> words) {
        Map<String, Object> settings = new HashMap<>();
        words.stream().map(word -> word.split("=", 2)).forEach(pair -> settings.put(pair[0], pair[1]));
        return settings;
    }
}
