//! Every request and response, and the metadata that consumers exchange through their group.
//!
//! A message's nested structs are in the module of its name: [`FetchRequest`] holds [`fetch_request::FetchTopic`].
//! Names and defaults are Kafka's, but that a nullable field defaults to `None`.
#![allow(missing_docs, reason = "the protocol guide documents these fields, under the same names")]

#[rustfmt::skip]
mod generated;
mod reserved;
#[cfg(test)]
mod tests;

pub use generated::*;
pub use reserved::*;

/// Declares the API table: each row's key, constant, name, request and response.
macro_rules! apis {
    ($($key:literal $constant:ident $name:literal $request:ident $response:ident,)*) => {
        impl $crate::ApiKey {$(
            pub const $constant: Self = Self($key);
        )*}

        $(impl $crate::Request for $request {
            const KEY: $crate::ApiKey = $crate::ApiKey::$constant;
            type Response = $response;
        })*

        pub(crate) const APIS: &[$crate::Api] = &[$($crate::Api::of::<$request>($name),)*];
    };
}

generated::with_apache_apis! {
    apis;
    15000 DESCRIBE_REDPANDA_ROLES "DescribeRedpandaRoles" DescribeRedpandaRolesRequest DescribeRedpandaRolesResponse,
}
