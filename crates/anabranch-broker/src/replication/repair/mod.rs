//! Heals a replica that is damaged, or that may have forgotten what it acknowledged or how it voted.
//!
//! Raft is safe only if no replica forgets. One that may have asks the others what it can have promised, and from their
//! answers takes a *floor*: a term and an entry. It then acts as if it had voted in that term and held that entry.
//!
//! **Invariant:** a replica in doubt neither votes nor stands until it has a floor. After that it votes only for a
//! candidate that has reached the floor, and stands only once it has itself.
//! **Invariant:** a doubt is on disk before Raft starts, and until the log has reached the floor.

mod damage;
mod doubt;
mod inquiry;
mod marks;

pub(super) use self::damage::{condemn, damage};
pub(super) use self::doubt::{Doubt, Doubts, note_conflict, remind, resolve};
pub(crate) use self::inquiry::Comparison;
pub(super) use self::inquiry::testify;
pub(super) use self::marks::Marks;
pub(crate) use self::marks::lanes_once_held;
