// Package compat pins the Go clients, and holds the tests that drive sarama.
package compat

// franz-go brings its own tests. The import keeps them, and what they need, in go.mod.
import _ "github.com/twmb/franz-go/pkg/kgo"
