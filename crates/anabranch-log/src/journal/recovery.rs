//! Finds the end of the journal after a stop of any kind, reading only what follows the manifest.
//!
//! The journal ends at the first byte that is not a sound frame. If any later frame, or a later segment's name,
//! says that this byte had been synced, it is damage, and nothing is touched. Otherwise it is a torn write that nobody
//! was promised, and is cut off.

use super::frame::{FRAME_HEADER_BYTES, FrameHeader, Frames, SEGMENT_HEADER_BYTES, SegmentHeader};
use super::layout::Layout;
use crate::directory::{Directory, Name};
use crate::{FileId, OpenError, OpenFile, Place, ReadError, WriteError};

const COPY_BYTES: u64 = 1 << 20;

/// Where the journal ends, and what lies beyond.
pub(crate) struct End {
    pub(crate) layout: Layout,
    /// The furthest that anything says the journal was synced.
    synced: Place,
    /// The file and the byte from which writes are to be cut off.
    pub(super) torn: Option<(Name, u32)>,
    /// The segments and drafts that follow the end, oldest first.
    beyond: Vec<Name>,
}

impl End {
    /// Refuses an end that comes before what was synced.
    pub(crate) fn verify(&self, directory: &Directory) -> Result<(), ReadError> {
        let end = self.layout.end();
        let next = Name::Data(FileId(end.file.0 + 1));
        if self.synced.file > end.file && !self.beyond.contains(&next) {
            return Err(ReadError::damaged(&directory.path_of(next), "it was synced, and is now missing"));
        }
        if self.synced > end {
            let detail = format!("the entry at byte {} was synced, and is now unreadable", end.position);
            return Err(ReadError::damaged(&directory.path_of(Name::Data(end.file)), detail));
        }
        Ok(())
    }
}

/// Extends the manifest's `layout` over the sound frames that follow it. It only reads.
pub(crate) fn find_end(directory: &Directory, names: &[Name], mut layout: Layout) -> Result<End, OpenError> {
    let headers = read_headers(directory, names, &layout)?;
    // A segment gets its name only once its header and all before that are synced.
    let named = headers.iter().rfind(|header| !is_draft(names, header.file));
    let named = named.map(|header| Place { file: header.file, position: SEGMENT_HEADER_BYTES });
    let mut synced = named.map_or(layout.end(), |named| named.max(layout.end()));

    // Follow the frames for as long as each segment ends where the next one says that it does.
    let mut followed = 0;
    while let Some(header) = headers.get(followed) {
        if layout.end().file < header.file {
            if !header.follows(layout.end().file) || layout.end().position != header.previous_len {
                break;
            }
            if layout.ids.next_index().is_some_and(|next| !(layout.ids.start()..=next).contains(&header.first_index)) {
                let detail = format!("its first entry, {}, does not follow the segment before it", header.first_index);
                return Err(ReadError::damaged(&directory.path_of(Name::Data(header.file)), detail).into());
            }
            layout.begin_segment(header);
        }
        followed += 1;
        let len = headers.get(followed).filter(|next| next.follows(header.file)).map(|next| next.previous_len);
        synced = synced.max(header.synced).max(follow_frames(directory, header, len, &mut layout)?);
    }
    let (kept, beyond) = headers.split_at(followed);

    let (end, mut is_torn) = (layout.end(), false);
    for header in kept.last().into_iter().chain(beyond) {
        let from = if header.file == end.file { end.position } else { SEGMENT_HEADER_BYTES };
        let tail = examine_tail(directory, header, from)?;
        (synced, is_torn) = (synced.max(tail.synced), is_torn || tail.has_writes);
    }
    let beyond: Vec<_> =
        names.iter().copied().filter(|name| segment_of(name).is_some_and(|file| file > end.file)).collect();
    // Without its header the frames of a draft cannot be found, but it has grown only to take some.
    for &name in beyond.iter().filter(|&name| headers.iter().all(|header| Some(header.file) != segment_of(name))) {
        is_torn |= directory.open_file(name)?.size()? > u64::from(SEGMENT_HEADER_BYTES + FRAME_HEADER_BYTES);
    }
    let last = if is_draft(names, end.file) { Name::Draft(end.file) } else { Name::Data(end.file) };
    let cut =
        if layout.segments.is_empty() { beyond.first().map(|&first| (first, 0)) } else { Some((last, end.position)) };
    Ok(End { layout, synced, torn: cut.filter(|_| is_torn), beyond })
}

/// Extends the manifest's `layout` to the journal's true end, and makes all of that durable.
pub(crate) fn recover(directory: &Directory, names: &[Name], layout: Layout) -> Result<Layout, OpenError> {
    let found = find_end(directory, names, layout)?;
    found.verify(directory)?;
    let End { layout, synced, torn, beyond } = found;
    let end = layout.end();
    if let Some((name, byte)) = torn {
        let file = directory.path_of(name);
        tracing::warn!(?file, byte, "cutting off writes that were torn before they were synced");
    }

    // Newest first and one at a time, so that a crash here leaves no gap in the numbers.
    for name in beyond.into_iter().rev() {
        directory.delete(name)?;
        directory.sync_names()?;
    }
    for segment in layout.segments.iter().filter(|segment| segment.file() >= synced.file) {
        let file = directory.open_file(Name::Data(segment.file()))?;
        let from = if segment.file() == synced.file { synced.position } else { 0 };
        let has_spare_bytes = file.size()? > u64::from(segment.len + FRAME_HEADER_BYTES);
        let is_draft = is_draft(names, segment.file());
        if from == segment.len && !has_spare_bytes && !is_draft {
            continue;
        }
        write_again(&file, from.into(), segment.len.into())?;
        file.truncate(segment.len.into())?;
        directory.sync(&file)?;
        if is_draft {
            directory.name_draft(segment.file())?;
        }
        if segment.file() == end.file {
            unless_disk_full(
                file.write_at(&FrameHeader::mark(end).encode(segment.salt, end.position), end.position.into()),
            )?;
        }
    }
    Ok(layout)
}

/// For a segment that exists. A draft beside the segment of its number is a leftover, and must not take its place.
fn is_draft(names: &[Name], segment: FileId) -> bool {
    !names.contains(&Name::Data(segment))
}

fn segment_of(name: &Name) -> Option<FileId> {
    if let Name::Data(file) | Name::Draft(file) = *name { Some(file).filter(|it| !it.is_pack()) } else { None }
}

/// The headers from the manifest's last segment on. Only among the drafts may some be missing or torn.
fn read_headers(directory: &Directory, names: &[Name], layout: &Layout) -> Result<Vec<SegmentHeader>, OpenError> {
    let known = layout.end().file;
    let named = names.iter().filter(|name| matches!(name, Name::Data(_))).filter_map(segment_of);
    let newest = named.fold(known, FileId::max);
    let mut headers = Vec::new();
    for id in (known.0.max(1)..=newest.0).map(FileId) {
        headers.push(SegmentHeader::read(&directory.open_file(Name::Data(id))?, id)?);
    }
    for id in names.iter().filter_map(segment_of).filter(|&id| id > newest) {
        match SegmentHeader::read(&directory.open_file(Name::Draft(id))?, id) {
            Ok(header) => headers.push(header),
            Err(OpenError::Damaged { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(headers)
}

/// Adds the sound entries that follow the end of `layout`, below `len`. Returns how far they say the journal was synced.
fn follow_frames(
    directory: &Directory,
    segment: &SegmentHeader,
    len: Option<u32>,
    layout: &mut Layout,
) -> Result<Place, OpenError> {
    let file = directory.open_file(Name::Data(segment.file))?;
    let size = u32::try_from(file.size()?).unwrap_or(u32::MAX);
    let is_ours = layout.segment(segment.file).is_some_and(|known| known.salt == segment.salt);
    if !is_ours || size < layout.end().position {
        return Err(ReadError::damaged(file.path(), "it lacks entries that the manifest lists").into());
    }
    let mut frames = Frames::new(&file, segment.salt, len.unwrap_or(size).min(size));
    let mut synced = segment.synced;
    loop {
        let position = layout.end().position;
        let Some(header @ FrameHeader { entry: Some(id), .. }) = frames.header(position)? else { return Ok(synced) };
        if frames.payload(position, &header)?.is_none() {
            return Ok(synced);
        }
        if Some(id.index) != layout.ids.next_index() {
            let detail = format!("entry {}, at byte {position}, is out of order", id.index);
            return Err(ReadError::damaged(file.path(), detail).into());
        }
        synced = synced.max(header.synced);
        layout.push(id, header.frame_len());
    }
}

/// What a segment holds from some byte on.
struct Tail {
    /// The furthest that the segment's header, or any frame there, says the journal was synced.
    synced: Place,
    /// Whether there is an entry, or the torn start of one.
    has_writes: bool,
}

fn examine_tail(directory: &Directory, segment: &SegmentHeader, mut position: u32) -> Result<Tail, ReadError> {
    let file = directory.open_file(Name::Data(segment.file))?;
    let size = u32::try_from(file.size()?).unwrap_or(u32::MAX);
    let mut frames = Frames::new(&file, segment.salt, size);
    let first =
        file.read_bytes(position.min(size).into(), size.saturating_sub(position).min(FRAME_HEADER_BYTES) as usize)?;
    let has_writes = first.iter().any(|&byte| byte != 0) && frames.header(position)?.is_none();
    let mut tail = Tail { synced: segment.synced, has_writes };
    while let Some((found, header)) = frames.search(position)? {
        tail = Tail { synced: tail.synced.max(header.synced), has_writes: tail.has_writes || header.entry.is_some() };
        position = found.saturating_add(header.frame_len());
    }
    Ok(tail)
}

/// After a failed sync Linux keeps pages readable that it will never write, and a later sync succeeds without them.
fn write_again(file: &OpenFile, from: u64, to: u64) -> Result<(), OpenError> {
    for position in (from..to).step_by(COPY_BYTES as usize) {
        let bytes = file.read_bytes(position, COPY_BYTES.min(to - position) as usize)?;
        unless_disk_full(file.write_at(&bytes, position))?;
    }
    Ok(())
}

/// A precaution that needs space must not keep a full disk from being opened, and so from being cleared.
fn unless_disk_full(result: Result<(), WriteError>) -> Result<(), WriteError> {
    result.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
}
