//! The one macro that turns a list of fields into a struct that reads and writes itself.

/// Declares structs in Kafka's encoding.
///
/// A struct with `[versions .., flexible ..]` is a [`Message`](crate::Message); one without is part of another.
/// After a field's type come the versions that have it, then, where they apply, the versions in which it may be null
/// (its type is then an `Option`), its tag, and its default.
///
/// ```
/// anabranch_protocol::message! {
///     /// A greeting.
///     pub struct Greeting [versions 0..=2, flexible 1] {
///         name: String [0..],
///         nickname: Option<String> [1.., null 2..],
///         visits: i32 [1.., tag 0] = -1,
///     }
/// }
/// # use anabranch_protocol::Message;
/// let greeting = Greeting { name: "a".into(), ..Default::default() };
/// assert_eq!(greeting.encode(0)?, [0, 1, b'a'][..]);
/// assert_eq!(greeting.encode(2)?, [2, b'a', 0, 0][..]);
/// # Ok::<(), anabranch_protocol::EncodeError>(())
/// ```
#[macro_export]
macro_rules! message {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident $([versions $min:literal..=$max:literal $(, flexible $flexible:literal)?])? {$(
            $(#[$field_meta:meta])*
            $field:ident: $type:ty [$versions:pat $(, null $null:pat)? $(, tag $tag:literal)?] $(= $default:expr)?,
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $vis struct $name {$(
            $(#[$field_meta])*
            $vis $field: $type,
        )*}

        #[automatically_derived]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::message!(@default $type $(, $default)?),)* }
            }
        }

        #[allow(unused_mut, unused_variables, reason = "which variables a struct needs depends on its fields")]
        impl $crate::Field for $name {
            fn read(reader: &mut $crate::Reader) -> Result<Self, $crate::DecodeError> {
                let version = reader.version();
                let mut this = Self {$(
                    $field: match version {
                        $versions if !$crate::message!(@is_tagged $($tag)?) => {
                            $crate::message!(@read reader, version $(, $null)?)
                        }
                        _ => $crate::message!(@default $type $(, $default)?),
                    },
                )*};
                reader.tagged(&mut |tag, reader| {
                    $($crate::message!(@if_tagged [$($tag)?] {
                        if $(tag == $tag &&)? matches!(version, $versions) {
                            this.$field = $crate::message!(@read reader, version $(, $null)?);
                        }
                    } else {});)*
                    Ok(())
                })?;
                Ok(this)
            }

            fn write(&self, writer: &mut $crate::Writer) {
                let version = writer.version();
                let mut tag_count = 0;
                $($crate::message!(@if_tagged [$($tag)?] {
                    let $field =
                        matches!(version, $versions) && self.$field != $crate::message!(@default $type $(, $default)?);
                    tag_count += usize::from($field);
                } else {
                    if matches!(version, $versions) {
                        $crate::message!(@write writer, &self.$field, version $(, $null)?);
                    }
                });)*
                writer.tag_count(tag_count);
                $($crate::message!(@if_tagged [$($tag)?] {
                    if $field {
                        writer.tagged($($tag)?, &|writer| {
                            $crate::message!(@write writer, &self.$field, version $(, $null)?)
                        });
                    }
                } else {});)*
            }

            fn first_error(&self) -> Option<$crate::ErrorCode> {
                $($crate::message!(@return_error &self.$field $(, $null)?);)*
                None
            }

            fn set_throttle_time_ms(&mut self, delay_ms: i32) {
                $($crate::message!(@set_throttle $field, self.$field, delay_ms);)*
            }
        }

        $(impl $crate::Message for $name {
            const VERSIONS: $crate::Versions = $crate::Versions::new($min, $max);
            const FLEXIBLE_FROM: Option<i16> = $crate::message!(@default Option<i16> $(, Some($flexible))?);
        })?
    )*};

    (@default Option<i16>) => { None };
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };
    (@is_tagged) => { false };
    (@is_tagged $tag:literal) => { true };
    (@if_tagged [] { $($then:tt)* } else { $($otherwise:tt)* }) => { $($otherwise)* };
    (@if_tagged [$tag:literal] { $($then:tt)* } else { $($otherwise:tt)* }) => { $($then)* };
    (@read $reader:ident, $version:ident) => { $crate::Field::read($reader)? };
    (@read $reader:ident, $version:ident, $null:pat) => { $reader.option(matches!($version, $null))? };
    (@write $writer:ident, $value:expr, $version:ident) => { $crate::Field::write($value, $writer) };
    (@write $writer:ident, $value:expr, $version:ident, $null:pat) => {
        $writer.option($value, matches!($version, $null))
    };
    (@return_error $value:expr) => {
        if let Some(error) = $crate::Field::first_error($value) {
            return Some(error);
        }
    };
    (@return_error $value:expr, $null:pat) => {};
    (@set_throttle throttle_time_ms, $place:expr, $delay_ms:ident) => { $place = $delay_ms };
    (@set_throttle $other:ident, $place:expr, $delay_ms:ident) => {};
}
