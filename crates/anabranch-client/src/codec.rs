//! Typed keys and values: how they become bytes and come back.
//!
//! Kafka tells a null from an empty value (a null value deletes its key from a compacted topic), so both traits do too.

use std::borrow::Cow;
use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type that can be sent as a key or a value.
///
/// Bytes and strings are sent as they are, [`Json`] goes through serde, and `()` and `None` are null.
///
/// ```
/// use std::borrow::Cow;
///
/// use anabranch_client::{Bytes, CodecError, Decode, Encode};
///
/// /// A number as Java's `LongSerializer` writes it.
/// struct Long(i64);
///
/// impl Encode for Long {
///     fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
///         Ok(Some(self.0.to_be_bytes().to_vec().into()))
///     }
/// }
///
/// impl Decode for Long {
///     fn decode(bytes: Option<Bytes>) -> Result<Self, CodecError> {
///         let bytes = Bytes::decode(bytes)?[..].try_into().map_err(CodecError::new)?;
///         Ok(Self(i64::from_be_bytes(bytes)))
///     }
/// }
///
/// let bytes = Long(7).encode()?.map(|bytes| Bytes::from(bytes.into_owned()));
/// assert_eq!(Long::decode(bytes)?.0, 7);
/// # Ok::<(), CodecError>(())
/// ```
pub trait Encode {
    /// The bytes to send, or `None` for null. Borrowed bytes are copied once, into their batch.
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError>;
}

/// A type that can be read from a key or a value.
///
/// Null is an error for bytes, strings and [`Json`]: wrap them in `Option` to accept it. `()` ignores the bytes.
pub trait Decode: Sized {
    /// Reads the bytes; `None` is null.
    fn decode(bytes: Option<Bytes>) -> Result<Self, CodecError>;
}

/// A key or value that travels as JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

/// Why one key or value could not be encoded or decoded.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(Arc<dyn Error + Send + Sync>);

impl CodecError {
    /// Wraps an error or a message.
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into().into())
    }

    /// The wrapped error, for downcasting.
    pub fn get_ref(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0
    }
}

macro_rules! encode_as_bytes {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
                Ok(Some(Cow::Borrowed(self.as_ref())))
            }
        }
    )*};
}

encode_as_bytes!([u8], Vec<u8>, Bytes, str, String);

impl<const N: usize> Encode for [u8; N] {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
        self.as_slice().encode()
    }
}

impl Encode for () {
    #[inline]
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
        Ok(None)
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
        T::encode(self)
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
        self.as_ref().map_or(Ok(None), T::encode)
    }
}

impl<T: Serialize> Encode for Json<T> {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
        Ok(Some(Cow::Owned(serde_json::to_vec(&self.0).map_err(CodecError::new)?)))
    }
}

impl Decode for Bytes {
    #[inline]
    fn decode(bytes: Option<Bytes>) -> Result<Self, CodecError> {
        bytes.ok_or_else(|| CodecError::new("it is null, which only an `Option` can hold"))
    }
}

impl Decode for Vec<u8> {
    fn decode(bytes: Option<Bytes>) -> Result<Self, CodecError> {
        Ok(Bytes::decode(bytes)?.to_vec())
    }
}

impl Decode for String {
    fn decode(bytes: Option<Bytes>) -> Result<Self, CodecError> {
        Ok(str::from_utf8(&Bytes::decode(bytes)?).map_err(CodecError::new)?.to_owned())
    }
}

impl Decode for () {
    fn decode(_: Option<Bytes>) -> Result<Self, CodecError> {
        Ok(())
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(bytes: Option<Bytes>) -> Result<Self, CodecError> {
        bytes.map(|bytes| T::decode(Some(bytes))).transpose()
    }
}

impl<T: DeserializeOwned> Decode for Json<T> {
    fn decode(bytes: Option<Bytes>) -> Result<Self, CodecError> {
        serde_json::from_slice(&Bytes::decode(bytes)?).map(Json).map_err(CodecError::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through<T: Decode>(value: impl Encode) -> Result<T, CodecError> {
        T::decode(value.encode()?.map(|bytes| Bytes::copy_from_slice(&bytes)))
    }

    #[test]
    fn null_and_empty_stay_apart() {
        assert_eq!(through::<Option<String>>("").unwrap(), Some(String::new()));
        assert_eq!(through::<Option<String>>(()).unwrap(), None);
        assert_eq!(through::<Option<Bytes>>(None::<&str>).unwrap(), None);
        assert!(through::<String>(()).unwrap_err().to_string().contains("null"));
    }

    #[test]
    fn json_comes_back_and_bad_bytes_keep_their_error() {
        assert_eq!(through::<Json<Vec<u32>>>(Json([1, 2])).unwrap(), Json(vec![1, 2]));
        assert!(through::<Json<u32>>("{").unwrap_err().get_ref().is::<serde_json::Error>());
        assert!(through::<String>(b"\xff").unwrap_err().get_ref().is::<std::str::Utf8Error>());
    }
}
