import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.GroupType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Rolls a working group over to the consumer protocol and back. No partition may have two owners, and no record be read
 * twice. Takes an address, a topic of six partitions, a group and the classic members' assignor.
 */
public final class Migration {
    private static final int PARTITIONS = 6;

    private final String address;
    private final String topic;
    private final String group;
    private final String assignor;
    private final Map<String, KafkaConsumer<String, String>> members = new HashMap<>();
    private final Map<TopicPartition, String> owners = new HashMap<>();
    private final Set<String> unread = new HashSet<>();

    private Migration(String[] arguments) {
        address = arguments[0];
        topic = arguments[1];
        group = arguments[2];
        assignor = arguments[3];
    }

    public static void main(String[] arguments) throws Exception {
        new Migration(arguments).run();
    }

    private void run() throws Exception {
        add("classic");
        check(GroupType.CLASSIC);
        add("named");
        check(GroupType.CONSUMER);
        add("pattern");
        check(GroupType.CONSUMER);
        members.remove("classic").close();
        check(GroupType.CONSUMER);
        add("classic");
        check(GroupType.CONSUMER);
        members.remove("named").close();
        check(GroupType.CONSUMER);
        members.remove("pattern").close();
        check(GroupType.CLASSIC);
        members.remove("classic").close();
    }

    private void add(String name) {
        Map<String, Object> settings =
                new HashMap<>(Map.of("bootstrap.servers", address, "group.id", group, "auto.offset.reset", "earliest"));
        settings.put("enable.auto.commit", false);
        settings.putAll(
                name.equals("classic")
                        ? Map.of("partition.assignment.strategy", assignor, "heartbeat.interval.ms", 200)
                        : Map.of("group.protocol", "consumer"));
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        if (name.equals("pattern")) {
            consumer.subscribe(new SubscriptionPattern(topic + ".*"), listener(name));
        } else {
            consumer.subscribe(List.of(topic), listener(name));
        }
        members.put(name, consumer);
    }

    private ConsumerRebalanceListener listener(String name) {
        return new ConsumerRebalanceListener() {
            @Override
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                partitions.forEach(each -> require(owners.put(each, name) == null, each + " has one owner"));
            }

            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                partitions.forEach(owners::remove);
            }

            @Override
            public void onPartitionsLost(Collection<TopicPartition> partitions) {
                require(false, name + " keeps its place in the group");
            }
        };
    }

    /** Waits for even shares, then has one more record in each partition read. */
    private void check(GroupType type) throws Exception {
        int share = PARTITIONS / members.size();
        pollUntil(() -> members.keySet().stream().allMatch(name -> Collections.frequency(owners.values(), name) == share));
        Map<String, Object> settings = Map.of("bootstrap.servers", address);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int partition = 0; partition < PARTITIONS; partition++) {
                var sent = producer.send(new ProducerRecord<>(topic, partition, null, "a")).get();
                unread.add(partition + "@" + sent.offset());
            }
        }
        pollUntil(unread::isEmpty);
        try (var admin = Admin.create(settings)) {
            var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
            require(described.type() == type && described.members().size() == members.size(), "the group is " + type);
        }
    }

    private void pollUntil(BooleanSupplier isDone) {
        while (!isDone.getAsBoolean()) {
            for (var consumer : members.values()) {
                var records = consumer.poll(Duration.ofMillis(20));
                records.forEach(each -> require(unread.remove(each.partition() + "@" + each.offset()), "no repeat"));
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }

    private static void require(boolean holds, String what) {
        if (!holds) {
            throw new AssertionError("expected that " + what);
        }
    }
}
