//! The journal's part in a check: where it ends, and each frame of each segment.

use super::frame::{Frames, SEGMENT_HEADER_BYTES, SegmentHeader};
use super::{Layout, find_end};
use crate::check::Checker;
use crate::directory::Name;
use crate::{FileId, Finding, Verdict};

impl Checker {
    /// Gives the manifest's `layout`, extended as far as the journal can be followed.
    pub(crate) fn check_journal(&mut self, names: &[Name], mut layout: Layout) -> Layout {
        self.attempt(|checker| {
            let found = find_end(&checker.directory, names, layout.clone())?;
            let (end, verified) = (found.layout.end(), found.verify(&checker.directory));
            layout = found.layout;
            verified.map_err(|error| Finding::from(error).at(end.position))?;
            if let Some((name, position)) = found.torn {
                let detail = format!("the writes from byte {position} on were never synced, and are not whole");
                checker.note_at(Verdict::Torn, name, position, detail);
            }
            Ok(())
        });
        for segment in &layout.segments {
            self.attempt(|checker| checker.check_segment(segment.file(), segment.len));
        }
        layout
    }

    /// Verifies the frames below `len`, void ones too.
    pub(crate) fn check_segment(&mut self, id: FileId, len: u32) -> Result<(), Finding> {
        let file = self.directory.open_file(Name::Data(id))?;
        let mut frames = Frames::new(&file, SegmentHeader::read(&file, id)?.salt, len);
        let mut position = SEGMENT_HEADER_BYTES;
        while position < len {
            let header = frames.header(position)?.filter(|header| header.entry.is_some());
            let payload = header.map(|header| frames.payload(position, &header)).transpose()?.flatten();
            self.entries += 1;
            if payload.is_none() {
                let detail = format!("the entry at byte {position} fails its checksum");
                self.note_at(Verdict::Damaged, Name::Data(id), position, detail);
            }
            position = match header {
                Some(header) => position.saturating_add(header.frame_len()),
                None => frames.search(position + 1)?.map_or(len, |(next, _)| next),
            };
        }
        Ok(())
    }
}
