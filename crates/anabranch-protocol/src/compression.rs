//! The four codecs of record batches.
//!
//! **Invariant:** decompression stops at the caller's limit, whatever the input claims.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Read, Write};

/// Java's snappy framing: this magic, a big-endian version and compatibility of 1, then blocks led by their length.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_LEN: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's best case is a 64-byte copy in a 3-byte element.
const SNAPPY_RATIO_MAX: usize = 22;
/// A first guess at the output, which saves most regrowing.
const RATIO_GUESS: usize = 4;
const ZSTD_LEVEL_DEFAULT: i32 = 3;
/// A thread keeps its zstd decoder between batches, unless a large window made it grow past this.
const ZSTD_KEPT_BYTES_MAX: usize = 8 << 20;

thread_local! {
    // Making a zstd context costs more than a small batch does.
    static ZSTD_ENCODER: RefCell<Option<zstd::bulk::Compressor<'static>>> = const { RefCell::new(None) };
    static ZSTD_DECODER: RefCell<Option<zstd::zstd_safe::DCtx<'static>>> = const { RefCell::new(None) };
}

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// Gzip.
    Gzip = 1,
    /// Snappy: read bare or in Java's framing, written in Java's framing.
    Snappy = 2,
    /// LZ4 frames.
    Lz4 = 3,
    /// Zstandard.
    Zstd = 4,
}

/// Why compressed bytes could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecompressError {
    /// The output would be longer than this limit.
    #[error("it decompresses to more than the limit of {0} bytes")]
    TooLarge(usize),
    /// The input is not what the codec writes.
    #[error("it is not valid {0}: {1}")]
    Corrupt(Compression, String),
}

impl Compression {
    /// Every codec, in the order of their ids.
    pub const ALL: &[Self] = &[Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The codec that `compression.type` calls `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|codec| codec.name() == name)
    }

    /// What `compression.type` calls this codec.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Appends `input`, compressed, to `output`. Only gzip and zstd have levels; `None` is the codec's default.
    #[doc(hidden)]
    pub fn compress(self, input: &[u8], level: Option<i32>, output: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => output.extend_from_slice(input),
            Self::Gzip => {
                let level = level.and_then(|level| u32::try_from(level.min(9)).ok());
                let level = level.map_or_else(flate2::Compression::default, flate2::Compression::new);
                let mut encoder = flate2::write::GzEncoder::new(output, level);
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Snappy => compress_snappy(input, output)?,
            Self::Lz4 => {
                // Java reads only independent blocks.
                let frame = lz4_flex::frame::FrameInfo::new()
                    .block_size(lz4_flex::frame::BlockSize::Max64KB)
                    .block_mode(lz4_flex::frame::BlockMode::Independent);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, output);
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Zstd => compress_zstd(input, level.unwrap_or(ZSTD_LEVEL_DEFAULT), output)?,
        }
        Ok(())
    }

    /// `input` decompressed, if that is at most `bytes_max` long.
    #[doc(hidden)]
    pub fn decompress(self, input: &[u8], bytes_max: usize) -> Result<Vec<u8>, DecompressError> {
        let mut output = Vec::with_capacity(input.len().saturating_mul(RATIO_GUESS).min(bytes_max));
        let fits = match self {
            Self::None => read_capped(input, bytes_max, &mut output),
            Self::Gzip => read_capped(flate2::bufread::MultiGzDecoder::new(input), bytes_max, &mut output),
            Self::Snappy => decompress_snappy(input, bytes_max, &mut output),
            Self::Lz4 => read_capped(lz4_flex::frame::FrameDecoder::new(input), bytes_max, &mut output),
            Self::Zstd => ZSTD_DECODER.with_borrow_mut(|kept| {
                let mut context = kept.take().unwrap_or_default();
                let decoder = zstd::stream::read::Decoder::with_context(input, &mut context);
                let fits = read_capped(decoder, bytes_max, &mut output)?;
                // Only a context that reached the end of its frame is ready for the next.
                *kept = (fits && context.sizeof() <= ZSTD_KEPT_BYTES_MAX).then_some(context);
                Ok(fits)
            }),
        };
        match fits {
            Ok(true) => Ok(output),
            Ok(false) => Err(DecompressError::TooLarge(bytes_max)),
            Err(error) => Err(DecompressError::Corrupt(self, error.to_string())),
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Reads all of `decoder`, or says that it is longer than `bytes_max`.
fn read_capped(mut decoder: impl Read, bytes_max: usize, output: &mut Vec<u8>) -> io::Result<bool> {
    decoder.by_ref().take(bytes_max as u64).read_to_end(output)?;
    Ok(output.len() < bytes_max || decoder.read(&mut [0])? == 0)
}

fn compress_zstd(input: &[u8], level: i32, output: &mut Vec<u8>) -> io::Result<()> {
    ZSTD_ENCODER.with_borrow_mut(|kept| {
        let mut encoder = kept.take().unwrap_or_default();
        encoder.set_compression_level(level)?;
        output.reserve(zstd::zstd_safe::compress_bound(input.len()));
        let mut cursor = io::Cursor::new(output);
        cursor.set_position(cursor.get_ref().len() as u64);
        encoder.compress_to_buffer(input, &mut cursor)?;
        *kept = Some(encoder);
        Ok(())
    })
}

fn compress_snappy(input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
    output.extend_from_slice(XERIAL_HEADER);
    let mut encoder = snap::raw::Encoder::new();
    for block in input.chunks(XERIAL_BLOCK_BYTES) {
        let start = output.len() + 4;
        output.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let len = encoder.compress(block, &mut output[start..])?;
        output[start - 4..start].copy_from_slice(&(len as u32).to_be_bytes());
        output.truncate(start + len);
    }
    Ok(())
}

fn decompress_snappy(input: &[u8], bytes_max: usize, output: &mut Vec<u8>) -> io::Result<bool> {
    if !input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_LEN]) {
        return decompress_snappy_block(input, bytes_max, output);
    }
    let cut_short = || io::Error::other("a block is cut short");
    let mut rest = input.get(XERIAL_HEADER.len()..).ok_or_else(cut_short)?;
    while !rest.is_empty() {
        let (len, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let (block, after) = after.split_at_checked(u32::from_be_bytes(*len) as usize).ok_or_else(cut_short)?;
        if !decompress_snappy_block(block, bytes_max, output)? {
            return Ok(false);
        }
        rest = after;
    }
    Ok(true)
}

fn decompress_snappy_block(block: &[u8], bytes_max: usize, output: &mut Vec<u8>) -> io::Result<bool> {
    let (start, len) = (output.len(), snap::raw::decompress_len(block)?);
    if len > block.len().saturating_mul(SNAPPY_RATIO_MAX) {
        return Err(io::Error::other("a block claims more bytes than it can hold"));
    }
    if len > bytes_max - start {
        return Ok(false);
    }
    output.resize(start + len, 0);
    snap::raw::Decoder::new().decompress(block, &mut output[start..])?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compressed(codec: Compression, input: &[u8]) -> Vec<u8> {
        let mut output = b"kept".to_vec();
        codec.compress(input, None, &mut output).unwrap();
        assert_eq!(&output[..4], b"kept");
        output.split_off(4)
    }

    #[test]
    fn output_of_exactly_the_limit_passes_and_one_byte_more_does_not() {
        let input: Vec<u8> = (0..200_000_u32).map(|index| (index / 97) as u8).collect();
        for &codec in Compression::ALL {
            let bytes = compressed(codec, &input);
            assert_eq!(codec.decompress(&bytes, 199_999), Err(DecompressError::TooLarge(199_999)), "{codec}");
            assert_eq!(codec.decompress(&bytes, 200_000).unwrap(), input, "{codec}");
        }
    }

    #[test]
    fn input_that_is_cut_short_is_corrupt_and_does_not_harm_the_next() {
        for &codec in &Compression::ALL[1..] {
            let bytes = compressed(codec, &[7; 5000]);
            let result = codec.decompress(&bytes[..bytes.len() / 2], 5000);
            assert!(matches!(result, Err(DecompressError::Corrupt(..))), "{codec}: {result:?}");
            assert_eq!(codec.decompress(&bytes, 5000).unwrap(), [7; 5000]);
        }
    }

    #[test]
    fn snappy_is_read_bare_and_written_in_javas_big_endian_framing() {
        let bare = snap::raw::Encoder::new().compress_vec(&[0; 100_000]).unwrap();
        assert_eq!(Compression::Snappy.decompress(&bare, 100_000).unwrap(), [0; 100_000]);
        assert_eq!(compressed(Compression::Snappy, b"x")[8..16], [0, 0, 0, 1, 0, 0, 0, 1]);
    }

    #[test]
    fn a_snappy_block_cannot_claim_memory() {
        let claims_64_mib = [0x80, 0x80, 0x80, 0x20, 0];
        let result = Compression::Snappy.decompress(&claims_64_mib, usize::MAX);
        assert!(matches!(result, Err(DecompressError::Corrupt(_, reason)) if reason.contains("claims more")));
    }
}
