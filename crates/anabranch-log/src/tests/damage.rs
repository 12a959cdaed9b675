//! Damage to synced data is refused by name, and never served or cut off in silence.

use std::io::IoSlice;
use std::path::Path;
use std::time::Duration;

use bytes::BytesMut;

use super::model::{Batch, Command};
use super::rig::{DIR, Rig, name_of, small_options};
use crate::{Disk, OpenError, Options, PartitionKey, Verdict, check};

/// A log with every kind of file, and with synced entries after its checkpoint.
fn furnished() -> Rig {
    let mut rig = Rig::new(1, Options { segment_bytes: 500, ..small_options() });
    rig.log.save_vote(b"vote").unwrap();
    rig.run(Command::Set("key".into(), Some("value".into())));
    for n in 0..4 {
        rig.run(Command::Produce(vec![Batch::new(0, &[n; 10]), Batch::new(1, &[n; 60])]));
    }
    rig.run(Command::Remove(PartitionKey(1)));
    rig.checkpoint();
    rig.settle();
    rig.wait(Duration::from_secs(10));
    for n in 0..3 {
        rig.produce(0, &[n; 100]);
    }
    rig.settle();
    for n in 0..4 {
        rig.append(vec![Command::Produce(vec![Batch::new(0, &[n; 100])])], true).unwrap();
        rig.writer.step().unwrap();
    }
    rig.writer.mark();
    rig.disk.kill();
    rig
}

/// The error, if opening and reading everything gives one. Anything that is read is checked against the model.
fn complaint(rig: &mut Rig) -> Option<String> {
    let opened = rig.reopen().map_err(|error| error.to_string());
    opened.and_then(|()| rig.verify().map_err(|error| error.to_string())).err()
}

/// What a check finds, all of which must be in `path`.
fn verdicts(rig: &Rig, path: &Path) -> Vec<Verdict> {
    let findings = check(&rig.disk, Path::new(DIR)).findings;
    assert!(findings.iter().all(|finding| finding.path == path), "{path:?}: {findings:?}");
    findings.iter().map(|finding| finding.verdict).collect()
}

#[test]
fn a_flipped_bit_is_harmless_or_names_its_file() {
    let (reference, mut random) = (furnished(), fastrand::Rng::with_seed(0));
    assert!(verdicts(&reference, Path::new(DIR)).is_empty());
    for kind in [".segment", ".pack", ".index", ".state", "manifest", "vote"] {
        let mut complaints = 0;
        for path in reference.files(kind) {
            let len = reference.contents(&path).len() as u64;
            let is_padding = |byte: &u64| kind == ".index" && (200..len - 100).contains(byte);
            for byte in (0..len).step_by(3).filter(|byte| !is_padding(byte)) {
                let mut rig = furnished();
                rig.disk.flip_bit(&path, byte * 8 + random.u64(..8));
                let checked = verdicts(&rig, &path);
                if let Some(complaint) = complaint(&mut rig) {
                    assert!(checked.contains(&Verdict::Damaged), "a check misses byte {byte} of {path:?}");
                    assert!(complaint.starts_with(path.to_str().unwrap()), "byte {byte} of {path:?}: {complaint}");
                    complaints += 1;
                }
            }
        }
        assert!(complaints > 0, "no damage to {kind} was noticed");
    }
}

#[test]
fn a_missing_or_shortened_file_is_named() {
    let newest = furnished().files(".segment").pop().unwrap();
    for path in furnished().files("").into_iter().filter(|path| *path != newest) {
        for shorten in [true, false] {
            let mut rig = furnished();
            let directory = rig.disk.directory(Path::new(DIR)).unwrap();
            match shorten {
                true => directory.open(name_of(&path)).unwrap().truncate(18).unwrap(),
                false if path.ends_with("vote") => continue, // A log need not have one.
                false => directory.remove(name_of(&path)).unwrap(),
            }
            assert!(verdicts(&rig, &path).contains(&Verdict::Damaged), "a check misses {path:?}");
            let complaint = complaint(&mut rig).unwrap_or_default();
            assert!(complaint.starts_with(&format!("{} is damaged", path.display())), "{path:?}: {complaint}");
        }
    }
}

#[test]
fn the_same_bad_byte_is_a_torn_tail_before_its_sync_and_damage_after() {
    for synced in [false, true] {
        let mut rig = Rig::new(0, small_options());
        rig.produce(0, b"first");
        rig.append(vec![Command::Produce(vec![Batch::new(0, b"second")]); 2], synced).unwrap();
        rig.writer.step().unwrap();
        rig.writer.mark();
        rig.disk.kill();
        let path = rig.files(".segment").remove(0);
        rig.disk.flip_bit(&path, u64::from(rig.journal[1].place.position) * 8);
        let before = rig.contents(&path);
        assert_eq!(verdicts(&rig, &path), [if synced { Verdict::Damaged } else { Verdict::Torn }]);

        if synced {
            assert!(matches!(rig.reopen(), Err(OpenError::Damaged { path: named, .. }) if named == path));
            assert_eq!(rig.contents(&path), before, "a refusal must leave the evidence alone");
        } else {
            rig.reopen().unwrap();
            assert_eq!(rig.journal.len(), 1);
            assert!(!rig.disk_holds(b"second"));
        }
    }
}

#[test]
fn a_payload_that_holds_frames_is_not_taken_for_them() {
    let mut other = Rig::new(0, small_options());
    (0..20).for_each(|_| other.produce(0, b"synced far ahead"));
    let frames = other.contents(&other.files(".segment")[0]);

    let mut rig = Rig::new(0, Options { segment_bytes: 1 << 20, ..small_options() });
    rig.append(vec![Command::Produce(vec![Batch::new(0, &frames)])], false).unwrap();
    rig.writer.step().unwrap();
    rig.disk.kill();
    rig.disk.flip_bit(&rig.files(".segment.draft")[0], u64::from(rig.journal[0].place.position - 1) * 8);
    rig.reopen().unwrap();
    assert_eq!(rig.log.last_id(), None);
}

#[test]
fn a_later_format_is_refused_as_such_and_a_damaged_version_is_not_taken_for_one() {
    let mut rig = furnished();
    let manifest = rig.disk.directory(Path::new(DIR)).unwrap().open("manifest").unwrap();
    manifest.write_at(&mut [IoSlice::new(&2_u32.to_le_bytes())], 8).unwrap();
    assert_eq!(complaint(&mut rig).unwrap(), "/log/manifest is damaged: its checksum does not match");

    let mut rig = furnished();
    let manifest = rig.disk.directory(Path::new(DIR)).unwrap().open("manifest").unwrap();
    let mut bytes = vec![0; rig.disk.files()[Path::new("/log/manifest")] as usize];
    manifest.read_at(&mut bytes, 0).unwrap();
    let later = crate::envelope::seal_as(2, bytes[..8].try_into().unwrap(), &bytes[crate::envelope::BYTES..]);
    manifest.write_at(&mut [IoSlice::new(&later)], 0).unwrap();
    assert_eq!(verdicts(&rig, Path::new("/log/manifest")), [Verdict::Newer]);
    assert_eq!(complaint(&mut rig).unwrap(), "/log/manifest has format version 2, which this release cannot read");
}

#[test]
fn a_frame_of_an_unknown_kind_is_not_taken_for_the_end() {
    let mut rig = Rig::new(0, small_options());
    rig.append(vec![Command::Produce(vec![Batch::new(0, b"unsynced")])], false).unwrap();
    rig.writer.step().unwrap();
    rig.disk.kill();
    let (path, position) = (rig.files(".segment.draft").remove(0), rig.journal[0].place.position - 49);
    let mut fields = rig.contents(&path)[position as usize..][..45].to_vec();
    fields[8] = 3;
    let crc = (anabranch_checksum::crc32c(&fields) ^ position).to_le_bytes();
    let segment = rig.disk.directory(Path::new(DIR)).unwrap().open(name_of(&path)).unwrap();
    segment.write_at(&mut [IoSlice::new(&fields), IoSlice::new(&crc)], position.into()).unwrap();
    assert!(complaint(&mut rig).unwrap().ends_with("the frame at byte 56 is of the unknown kind 3"));
}

#[test]
fn a_damaged_batch_costs_only_itself_and_stays_out_of_rewrites() {
    let mut rig = Rig::new(0, small_options());
    for segment in ["damaged", "sound"] {
        rig.produce(0, segment.as_bytes());
        rig.produce(1, &[1; 500]);
        rig.checkpoint();
    }
    rig.run(Command::Remove(PartitionKey(1)));
    rig.checkpoint();
    rig.settle();
    let path = rig.files(".segment").remove(0);
    rig.disk.flip_bit(&path, u64::from(rig.journal[0].place.position + 22) * 8);
    (0..2).for_each(|_| rig.wait(Duration::from_secs(10)));

    let batches = rig.log.locate(PartitionKey(0), 0, i64::MAX, usize::MAX).unwrap();
    let mut out = BytesMut::from("kept");
    assert!(!crate::try_read(&batches, &mut out));
    let error = crate::read(&batches, &mut out).unwrap_err().to_string();
    assert_eq!(
        error,
        format!("{} is damaged: the batch with offset 0, at byte 105, fails its checksum", path.display())
    );
    assert_eq!(out, "kept");
    assert!(crate::try_read(&batches[1..], &mut out) && out.ends_with(b"sound"));
    assert_eq!(batches[1].file.path(), rig.files(".pack")[0]);
}
