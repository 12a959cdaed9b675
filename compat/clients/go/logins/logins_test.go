// franz-go logs in as its environment says, writes a record, reads it back, and is refused a topic that is not its own.

package logins

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestLogin(t *testing.T) {
	user, password, topic := os.Getenv("NAME"), os.Getenv("PASSWORD"), os.Getenv("TOPIC")
	file := func(name string) string { return filepath.Join(os.Getenv("KEYS"), name) }
	options := []kgo.Opt{kgo.SeedBrokers(os.Getenv("BROKER")), kgo.ConsumeTopics(topic)}
	options = append(options, kgo.ProducerBatchCompression(kgo.NoCompression()))

	encryption := &tls.Config{RootCAs: x509.NewCertPool()}
	encryption.RootCAs.AppendCertsFromPEM(must(os.ReadFile(file("ca.crt"))))
	mechanism, hasSasl := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
		"OAUTHBEARER":   oauth.Auth{Token: os.Getenv("TOKEN")}.AsMechanism(),
	}[os.Getenv("MECHANISM")]
	if hasSasl {
		options = append(options, kgo.SASL(mechanism))
	} else {
		encryption.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(file(user+".crt"), file(user+".key")))}
	}
	if strings.HasSuffix(os.Getenv("PROTOCOL"), "SSL") {
		options = append(options, kgo.DialTLSConfig(encryption))
	}

	client := must(kgo.NewClient(options...))
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	value := bytes.Repeat([]byte("x"), 200_000)
	must(client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: value}).First())
	fetches := client.PollFetches(ctx)
	if records := must(fetches.Records(), fetches.Err()); len(records) != 1 || !bytes.Equal(records[0].Value, value) {
		t.Fatal("the record did not come back")
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "hidden"}).FirstErr(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Fatalf("writing to another's topic gave %v", err)
	}
}
