//! The write-once log under the Anabranch broker: segments, indexes, checkpoints and the rewriter.
