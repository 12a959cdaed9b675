//! Compaction on a whole lane, on a simulated disk and by a clock that the tests set.

mod model;
mod rig;
mod rules;
