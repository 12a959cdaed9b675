//! Tests of the whole log. All but `threads` drive the background work by hand on a simulated disk, so a seed replays.

mod compaction;
mod damage;
mod drafts;
mod gather;
mod import;
mod journal;
mod model;
mod rig;
mod sieve;
mod simulation;
mod space;
mod threads;
mod truncation;
