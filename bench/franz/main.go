// The work of ../clients, done with franz-go. The options, settings and output are those of ../clients/src/lib.rs.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	linger                 = 5 * time.Millisecond
	batchBytesMax          = 1_000_000
	producerMemoryBytesMax = 32 << 20
	recordsPerGlance       = 1024
)

var (
	address     = flag.String("address", "", "the broker")
	topic       = flag.String("topic", "", "the topic")
	partitions  = flag.Int("partitions", 0, "how many partitions the topic has")
	recordBytes = flag.Int("record-bytes", 0, "the length of a value")
	seconds     = flag.Float64("seconds", 0, "how long to work")
	records     = flag.Int("records", 0, "how many records the topic holds")
)

type clock struct {
	start   time.Time
	records int
}

func startClock() *clock {
	fmt.Println("start")
	return &clock{start: time.Now()}
}

// tick counts a record, and tells whether there is time for more.
func (c *clock) tick() bool {
	c.records++
	return c.records%recordsPerGlance != 0 || time.Since(c.start).Seconds() < *seconds
}

func (c *clock) stop() {
	fmt.Printf("{\"records\": %d, \"seconds\": %f}\n", c.records, time.Since(c.start).Seconds())
	_, err := io.Copy(io.Discard, os.Stdin)
	check(err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// produce reuses its records, as franz-go's own benchmark does. Idempotence is the default.
func produce(ctx context.Context) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(*address),
		kgo.DefaultProduceTopic(*topic),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerLinger(linger),
		kgo.ProducerBatchMaxBytes(batchBytesMax),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(producerMemoryBytesMax / *recordBytes),
	)
	check(err)
	value := make([]byte, *recordBytes)
	rand.Read(value)
	check(client.ProduceSync(ctx, kgo.SliceRecord(value)).FirstErr())

	pool := sync.Pool{New: func() any { return new(kgo.Record) }}
	delivered := func(record *kgo.Record, err error) {
		check(err)
		pool.Put(record)
	}
	clock := startClock()
	for more := true; more; more = clock.tick() {
		record := pool.Get().(*kgo.Record)
		*record = kgo.Record{Value: value}
		client.Produce(ctx, record, delivered)
	}
	check(client.Flush(ctx))
	clock.stop()
}

// recordPool spares the collector the records of each batch.
type recordPool struct{ spare sync.Pool }

func (p *recordPool) GetRecords(n int) []kgo.Record {
	if records, ok := p.spare.Get().(*[]kgo.Record); ok && cap(*records) >= n {
		return (*records)[:n]
	}
	return make([]kgo.Record, n)
}

func (p *recordPool) PutRecords(records []kgo.Record) { p.spare.Put(&records) }

func consume(ctx context.Context) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(*address),
		kgo.ConsumeTopics(*topic),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.WithPools(new(recordPool)),
	)
	check(err)
	positions := make([]int64, *partitions)
	var clock *clock
	for {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		for record := range fetches.RecordsAll() {
			if record.Offset != positions[record.Partition] || len(record.Value) != *recordBytes {
				log.Fatalf("partition %d gave a wrong record at offset %d", record.Partition, record.Offset)
			}
			positions[record.Partition]++
			record.Recycle()
			if clock == nil {
				clock = startClock()
			}
			if !clock.tick() || clock.records == *records {
				clock.stop()
				return
			}
		}
	}
}

func main() {
	flag.Parse()
	switch flag.Arg(0) {
	case "produce":
		produce(context.Background())
	case "consume":
		consume(context.Background())
	default:
		log.Fatal("the last argument must be produce or consume")
	}
}
