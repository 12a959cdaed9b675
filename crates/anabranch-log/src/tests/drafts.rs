//! A segment is a draft until its first sync: a kill keeps it, a power loss may tear it, and its name is a promise.

use std::io::IoSlice;
use std::path::{Path, PathBuf};

use super::model::{Batch, Command};
use super::rig::{DIR, Rig, name_of, small_options};
use crate::{Disk, DiskDirectory, OpenError, Options, Verdict, check};

/// Each entry fills a segment, and only one file stays open.
fn new_rig() -> Rig {
    Rig::new(0, Options { segment_bytes: 200, open_files_max: 1, ..small_options() })
}

/// The entries share one step of the writer, and so one sync or none.
fn write(rig: &mut Rig, entries: usize, sync: bool) {
    rig.append(vec![Command::Produce(vec![Batch::new(0, &[7; 70])]); entries], sync).unwrap();
    rig.writer.step().unwrap();
}

/// What a kill leaves of a segment and the three drafts after it.
fn killed() -> Rig {
    let mut rig = new_rig();
    write(&mut rig, 1, true);
    write(&mut rig, 3, false);
    rig.disk.kill();
    assert_eq!(rig.files(".draft"), [2, 3, 4].map(draft));
    rig
}

fn segment(number: u64) -> PathBuf {
    Path::new(DIR).join(format!("{number:012}.segment"))
}

fn draft(number: u64) -> PathBuf {
    segment(number).with_extension("segment.draft")
}

fn directory(rig: &Rig) -> Box<dyn DiskDirectory> {
    rig.disk.directory(Path::new(DIR)).unwrap()
}

fn blank_header(rig: &Rig, path: &Path) {
    directory(rig).open(name_of(path)).unwrap().write_at(&mut [IoSlice::new(&[0; 56])], 0).unwrap();
}

fn findings(rig: &Rig) -> Vec<(Verdict, PathBuf)> {
    check(&rig.disk, Path::new(DIR)).findings.into_iter().map(|finding| (finding.verdict, finding.path)).collect()
}

/// The log opens with that many entries, all of which are then durable.
fn assert_opens_with(mut rig: Rig, entries: usize) {
    rig.reopen().unwrap();
    assert_eq!((rig.journal.len(), rig.files(".segment").len(), rig.files(".draft").len()), (entries, entries, 0));
    rig.lose_power_and_reopen();
    assert_eq!(rig.journal.len(), entries);
}

fn assert_refused(mut rig: Rig, path: &Path, detail: &str) {
    let before = rig.disk.files();
    assert_eq!(findings(&rig), [(Verdict::Damaged, path.to_owned())]);
    let error: OpenError = rig.reopen().unwrap_err();
    assert_eq!(error.to_string(), format!("{} is damaged: {detail}", path.display()));
    assert_eq!(rig.disk.files(), before, "a refusal must leave the evidence alone");
}

#[test]
fn a_roll_makes_no_sync() {
    let mut rig = new_rig();
    rig.disk.fail_sync_after(0);
    write(&mut rig, 2, false);
    rig.log.roll();
    rig.writer.step().unwrap();
    assert_eq!(rig.files(".draft"), [1, 2, 3].map(draft));
    assert!(rig.log.failure().is_none());
    assert!(rig.log.tick_timer().is_err(), "the sync that was to fail is still to come");
}

#[test]
fn drafts_are_read_with_few_open_files_before_and_after_they_are_named() {
    let mut rig = new_rig();
    write(&mut rig, 5, false);
    rig.apply(usize::MAX);
    assert_eq!((rig.log.usage().tail_bytes, rig.files(".draft").len()), (0, 5));
    rig.verify().unwrap();
    rig.tick_timer();
    assert_eq!(rig.files(".segment"), [1, 2, 3, 4, 5].map(segment));
    rig.verify().unwrap();
}

#[test]
fn a_kill_keeps_the_entries_of_every_draft() {
    let rig = killed();
    assert!(findings(&rig).is_empty());
    assert_opens_with(rig, 4);
}

#[test]
fn a_gap_among_the_drafts_ends_the_journal() {
    let rig = killed();
    directory(&rig).remove(name_of(&draft(3))).unwrap();
    assert_opens_with(rig, 2);
}

#[test]
fn a_draft_with_a_torn_header_is_cut_off_with_all_after_it() {
    for (number, entries, last_kept) in [(2, 1, segment(1)), (3, 2, draft(2)), (4, 3, draft(3))] {
        let rig = killed();
        blank_header(&rig, &draft(number));
        assert_eq!(findings(&rig), [(Verdict::Torn, last_kept)]);
        assert_opens_with(rig, entries);
    }
}

#[test]
fn a_named_segment_with_a_blank_header_is_refused() {
    let mut rig = new_rig();
    write(&mut rig, 1, true);
    rig.log.roll();
    rig.writer.step().unwrap();
    rig.tick_timer();
    rig.disk.kill();
    blank_header(&rig, &segment(2));
    assert_refused(rig, &segment(2), "its header is not that of such a file");
}

#[test]
fn a_missing_segment_is_refused_if_a_later_draft_says_that_it_was_synced() {
    let mut rig = new_rig();
    write(&mut rig, 2, true);
    write(&mut rig, 1, false);
    rig.disk.kill();
    directory(&rig).remove(name_of(&segment(2))).unwrap();
    assert_refused(rig, &segment(2), "it was synced, and is now missing");
}

#[test]
fn a_failed_sync_or_a_crash_while_drafts_are_named_loses_none_that_a_start_has_found() {
    for step in 0..20 {
        let mut rig = killed();
        if step < 4 {
            rig.disk.fail_sync_after(step + 1)
        } else {
            rig.disk.halt_after(step - 3)
        }
        let _ = rig.reopen();
        rig.disk.kill();
        assert_opens_with(rig, 4);
    }
}

#[test]
fn a_stray_draft_does_not_replace_the_segment_of_its_number() {
    let rig = killed();
    directory(&rig).create(name_of(&draft(1))).unwrap();
    assert_opens_with(rig, 4);
}

#[test]
fn a_bad_byte_before_a_named_segment_is_damage_though_no_frame_tells_of_the_sync() {
    let mut rig = new_rig();
    write(&mut rig, 2, true);
    rig.disk.kill();
    rig.disk.flip_bit(&segment(1), u64::from(rig.journal[0].place.position) * 8);
    assert_refused(rig, &segment(1), "the entry at byte 56 was synced, and is now unreadable");
}
