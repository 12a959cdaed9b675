// kafkajs against the broker at BROKER.

const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { env } = require("node:process");
const { test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

assert.ok(env.BROKER, "BROKER must hold the broker's address");
const kafka = new Kafka({ brokers: [env.BROKER], connectionTimeout: 30_000, logLevel: logLevel.NOTHING });

async function connected(t, client) {
  await client.connect();
  t.after(() => client.disconnect());
  return client;
}

async function eventually(what, holds) {
  const deadline = Date.now() + 60_000;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `waited in vain until ${what}`);
    await sleep(50);
  }
}

async function awaitPartitions(admin, topic, count) {
  const served = () => admin.fetchTopicOffsets(topic).catch(() => []);
  await eventually(`${topic} is served`, async () => (await served()).length === count);
}

async function newTopic(admin, numPartitions) {
  const topic = `topic-${randomUUID()}`;
  assert.ok(await admin.createTopics({ topics: [{ topic, numPartitions }], waitForLeaders: false }));
  await awaitPartitions(admin, topic, numPartitions);
  return topic;
}

async function join(t, groupId, topic) {
  const consumer = await connected(t, kafka.consumer({ groupId, heartbeatInterval: 200, maxWaitTimeInMs: 100 }));
  const member = { consumer, partitions: [], read: [] };
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => (member.partitions = payload.memberAssignment[topic] ?? []));
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => member.read.push(message) });
  return member;
}

test("an idempotent producer and a group", async (t) => {
  const admin = await connected(t, kafka.admin());
  const topic = await newTopic(admin, 3);
  const settings = { idempotent: true, createPartitioner: Partitioners.DefaultPartitioner };
  const producer = await connected(t, kafka.producer(settings));
  const messages = Array.from({ length: 200 }, (_, n) => ({ key: `${n}`, value: `v${n}`, headers: { h: `h${n}` } }));
  await producer.send({ topic, messages: messages.slice(0, 100) });
  await producer.send({ topic, messages: messages.slice(100), compression: CompressionTypes.GZIP });

  const groupId = `group-${randomUUID()}`;
  const { read } = await join(t, groupId, topic);
  await eventually("all is committed", async () => {
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
    return partitions.reduce((sum, { offset }) => sum + Number(offset), 0) === messages.length;
  });
  const texts = read.map(({ key, value, headers }) => ({ key: `${key}`, value: `${value}`, headers: { h: `${headers.h}` } }));
  assert.deepEqual(texts.sort((a, b) => a.key - b.key), messages);
});

test("members come and go", async (t) => {
  const topic = await newTopic(await connected(t, kafka.admin()), 4);
  const groupId = `group-${randomUUID()}`;
  const first = await join(t, groupId, topic);
  const second = await join(t, groupId, topic);
  await eventually("each has half", () => first.partitions.length === 2 && second.partitions.length === 2);
  assert.deepEqual([...first.partitions, ...second.partitions].sort(), [0, 1, 2, 3]);
  await second.consumer.disconnect();
  await eventually("the first has all", () => first.partitions.length === 4);
});

test("administration", async (t) => {
  const admin = await connected(t, kafka.admin());
  const topic = await newTopic(admin, 1);
  assert.equal(await admin.createTopics({ topics: [{ topic }] }), false);
  await admin.createPartitions({ topicPartitions: [{ topic, count: 2 }] });

  const resource = { type: ConfigResourceTypes.TOPIC, name: topic };
  await admin.alterConfigs({ resources: [{ ...resource, configEntries: [{ name: "flush.ms", value: "7" }] }] });
  await eventually("the setting shows", async () => {
    const { resources } = await admin.describeConfigs({ resources: [{ ...resource, configNames: ["flush.ms"] }] });
    return resources[0].configEntries[0].configValue === "7";
  });
  assert.equal((await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length, 2);

  const groupId = `group-${randomUUID()}`;
  await admin.setOffsets({ groupId, topic, partitions: [{ partition: 0, offset: "0" }] });
  assert.ok((await admin.listGroups()).groups.some((group) => group.groupId === groupId));
  assert.equal((await admin.describeGroups([groupId])).groups[0].state, "Empty");
  await admin.deleteGroups([groupId]);
  await admin.deleteTopics({ topics: [topic] });
  await eventually("the topic is gone", async () => !(await admin.listTopics()).includes(topic));
});
