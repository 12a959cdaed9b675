//! The primitive fields: numbers, strings, bytes and arrays.

use bytes::Bytes;
use uuid::Uuid;

use crate::{DecodeError, EncodeError, ErrorCode, Field, Reader, Writer};

const STRING_BYTES_MAX: usize = i16::MAX as usize;

macro_rules! big_endian {
    ($($number:ty),*) => {$(
        impl Field for $number {
            #[inline]
            fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
                reader.array().map(Self::from_be_bytes)
            }

            #[inline]
            fn write(&self, writer: &mut Writer) {
                writer.slice(&self.to_be_bytes());
            }
        }
    )*};
}
big_endian!(i8, i16, u16, i32, i64, f64);

impl Field for bool {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(i8::read(reader)? != 0)
    }

    #[inline]
    fn write(&self, writer: &mut Writer) {
        i8::from(*self).write(writer);
    }
}

impl Field for Uuid {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.array().map(Self::from_bytes)
    }

    fn write(&self, writer: &mut Writer) {
        writer.slice(self.as_bytes());
    }
}

/// `read` and `write` for a type whose length marks a null.
macro_rules! through_nullable {
    () => {
        fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
            Self::read_nullable(reader)?.ok_or(DecodeError::UnexpectedNull)
        }

        fn write(&self, writer: &mut Writer) {
            Self::write_nullable(Some(self), writer);
        }
    };
}
pub(super) use through_nullable;

impl Field for String {
    through_nullable!();

    /// As in Kafka, bytes that are not UTF-8 become replacement characters.
    fn read_nullable(reader: &mut Reader) -> Result<Option<Self>, DecodeError> {
        let Some(len) = reader.length::<i16>()? else { return Ok(None) };
        reader.require(len)?;
        reader.charge(len)?;
        let text = Self::from_utf8_lossy(reader.slice(len)?).into_owned();
        if text.len() > STRING_BYTES_MAX {
            return Err(DecodeError::StringTooLong(text.len()));
        }
        Ok(Some(text))
    }

    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        write_text(value.map(Self::as_str), writer);
    }
}

pub(crate) fn write_text(text: Option<&str>, writer: &mut Writer) {
    let bytes = text.unwrap_or_default().as_bytes();
    if bytes.len() > STRING_BYTES_MAX {
        return writer.fail(EncodeError::StringTooLong(bytes.len()));
    }
    writer.length::<i16>(text.map(str::len));
    writer.slice(bytes);
}

impl Field for Bytes {
    through_nullable!();

    fn read_nullable(reader: &mut Reader) -> Result<Option<Self>, DecodeError> {
        reader.length::<i32>()?.map(|len| reader.shared(len)).transpose()
    }

    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        writer.length::<i32>(value.map(Self::len));
        if let Some(bytes) = value {
            writer.shared(bytes);
        }
    }
}

impl<T: Field> Field for Vec<T> {
    through_nullable!();

    fn read_nullable(reader: &mut Reader) -> Result<Option<Self>, DecodeError> {
        let Some(len) = reader.length::<i32>()? else { return Ok(None) };
        // An element takes at least a byte, so a longer array is a lie.
        reader.require(len)?;
        reader.charge(len.saturating_mul(size_of::<T>()))?;
        let mut elements = Self::with_capacity(len);
        for _ in 0..len {
            elements.push(T::read(reader)?);
        }
        Ok(Some(elements))
    }

    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        writer.length::<i32>(value.map(Self::len));
        for element in value.map_or(&[][..], Self::as_slice) {
            element.write(writer);
        }
    }

    fn first_error(&self) -> Option<ErrorCode> {
        self.iter().find_map(T::first_error)
    }
}
