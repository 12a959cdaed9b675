//! An async Kafka client with a stream for each partition, back-pressure and in-band topic errors.
