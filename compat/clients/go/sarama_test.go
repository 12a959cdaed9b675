// sarama against the broker at BROKER, with the request versions of the Kafka release in RELEASE.

package compat

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, found, expected T) {
	t.Helper()
	if !reflect.DeepEqual(found, expected) {
		t.Fatalf("found %v, expected %v", found, expected)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func connect(t *testing.T, codec sarama.CompressionCodec) sarama.Client {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	if release := os.Getenv("RELEASE"); release != "newest" {
		var err error
		config.Version, err = sarama.ParseKafkaVersion(release)
		check(t, err)
	}
	config.Metadata.Full = false
	config.Metadata.AllowAutoTopicCreation = false
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Compression = codec
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.Group.Session.Timeout = time.Minute
	client, err := sarama.NewClient([]string{os.Getenv("BROKER")}, config)
	check(t, err)
	t.Cleanup(func() { check(t, client.Close()) })
	return client
}

func newTopic(t *testing.T, partitions int32) (sarama.ClusterAdmin, string) {
	client, topic := connect(t, sarama.CompressionNone), "topic-"+rand.Text()
	admin, err := sarama.NewClusterAdminFromClient(client)
	check(t, err)
	check(t, admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 1}, false))
	for partition := range partitions {
		eventually(t, "the topic is served", func() bool {
			_, err := client.GetOffset(topic, partition, sarama.OffsetNewest)
			return err == nil
		})
	}
	return admin, topic
}

// member notes its share of the partitions, and each value by its partition and offset.
type member struct {
	sync.Mutex
	share int
	read  map[string]string
	leave func()
}

func (m *member) Setup(session sarama.ConsumerGroupSession) error {
	m.Lock()
	defer m.Unlock()
	for _, partitions := range session.Claims() {
		m.share = len(partitions)
	}
	return nil
}

func (m *member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		m.Lock()
		m.read[fmt.Sprint(message.Partition, "@", message.Offset)] += string(message.Value)
		m.Unlock()
	}
	return nil
}

func (m *member) await(t *testing.T, share, records int) {
	t.Helper()
	eventually(t, fmt.Sprintf("a member has %d partitions and %d records", share, records), func() bool {
		m.Lock()
		defer m.Unlock()
		return m.share == share && len(m.read) == records
	})
}

func join(t *testing.T, groupID, topic string) *member {
	group, err := sarama.NewConsumerGroupFromClient(groupID, connect(t, sarama.CompressionNone))
	check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	m := &member{read: map[string]string{}}
	running.Go(func() {
		for ctx.Err() == nil {
			if err := group.Consume(ctx, []string{topic}, m); err != nil && ctx.Err() == nil {
				t.Error(err)
				return
			}
		}
	})
	m.leave = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		check(t, group.Close())
	})
	t.Cleanup(m.leave)
	return m
}

func produce(t *testing.T, topic string, codec sarama.CompressionCodec, sent map[string]string) {
	producer, err := sarama.NewSyncProducerFromClient(connect(t, codec))
	check(t, err)
	messages := make([]*sarama.ProducerMessage, 200)
	for n := range messages {
		value := strings.Repeat(fmt.Sprint(codec, n), 20)
		messages[n] = &sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(value), Metadata: value}
	}
	check(t, producer.SendMessages(messages))
	check(t, producer.Close())
	for _, message := range messages {
		sent[fmt.Sprint(message.Partition, "@", message.Offset)] = message.Metadata.(string)
	}
}

func TestEveryCodecAndAGroup(t *testing.T) {
	admin, topic := newTopic(t, 3)
	sent := map[string]string{}
	for codec := sarama.CompressionNone; codec <= sarama.CompressionZSTD; codec++ {
		produce(t, topic, codec, sent)
	}
	groupID := "group-" + rand.Text()
	reader := join(t, groupID, topic)
	reader.await(t, 3, 1000)
	reader.leave()
	equal(t, reader.read, sent)

	offsets, err := admin.ListConsumerGroupOffsets(groupID, nil)
	check(t, err)
	var committed int64
	for partition := range int32(3) {
		committed += offsets.GetBlock(topic, partition).Offset
	}
	equal(t, committed, 1000)
	check(t, admin.DeleteConsumerGroup(groupID))
}

func TestMembersComeAndGo(t *testing.T) {
	admin, topic := newTopic(t, 4)
	groupID := "group-" + rand.Text()
	first := join(t, groupID, topic)
	first.await(t, 4, 0)
	second := join(t, groupID, topic)
	first.await(t, 2, 0)
	second.await(t, 2, 0)
	groups, err := admin.DescribeConsumerGroups([]string{groupID})
	check(t, err)
	equal(t, len(groups[0].Members), 2)
	second.leave()
	first.await(t, 4, 0)
}

func TestAdministration(t *testing.T) {
	admin, topic := newTopic(t, 1)
	again := admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1}, false)
	equal(t, errors.Is(again, sarama.ErrTopicAlreadyExists), true)
	produce(t, topic, sarama.CompressionNone, map[string]string{})
	check(t, admin.DeleteRecords(topic, map[int32]int64{0: 50}))
	start, err := connect(t, sarama.CompressionNone).GetOffset(topic, 0, sarama.OffsetOldest)
	check(t, err)
	equal(t, start, 50)

	check(t, admin.CreatePartitions(topic, 2, nil, false))
	value := "7"
	check(t, admin.AlterConfig(sarama.TopicResource, topic, map[string]*string{"flush.ms": &value}, false))
	eventually(t, "the changes show", func() bool {
		topics, err := admin.ListTopics()
		check(t, err)
		return topics[topic].NumPartitions == 2 && reflect.DeepEqual(topics[topic].ConfigEntries["flush.ms"], &value)
	})
	check(t, admin.DeleteTopic(topic))
}
