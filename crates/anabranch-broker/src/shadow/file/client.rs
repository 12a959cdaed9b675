//! The `client_options` of a link's file: where the source is, how to log in, and how to fetch.
//!
//! Files of certificates are read here, once. Every node needs them, so the link keeps their contents.

use std::fs::File;
use std::io::{self, Read};

use anabranch_client::Client;

use super::Attachments;
use super::yaml::{Field, FileError};
use crate::metadata::link_spec::{ClientOptions, HIDDEN, Login, Pem, ScramMechanism, Secret, TlsOptions};

const PEM_BYTES_MAX: u64 = 1 << 20;
/// A response becomes one entry of a lane.
const FETCH_BYTES_MAX: u32 = 64 << 20;
/// A new partition joins only between fetches.
const FETCH_WAIT_MS_MAX: u32 = 30_000;
const WAIT_MS_MAX: u32 = 60 * 60 * 1000;

pub(super) fn options(field: &Field, attachments: &Attachments) -> Result<ClientOptions, FileError> {
    let [servers, cluster_id, tls, login, age, timeout, backoff, wait, bytes_min, bytes_max, partition_max, rate] =
        field.fields([
            "bootstrap_servers",
            "source_cluster_id",
            "tls_settings",
            "authentication_configuration",
            "metadata_max_age_ms",
            "connection_timeout_ms",
            "retry_backoff_ms",
            "fetch_wait_max_ms",
            "fetch_min_bytes",
            "fetch_max_bytes",
            "fetch_partition_max_bytes",
            "max_bytes_per_second",
        ])?;
    Ok(ClientOptions {
        bootstrap_servers: addresses(servers)?,
        source_cluster_id: cluster_id.text()?.into(),
        tls: tls_options(&tls, attachments)?,
        login: credentials(&login)?,
        metadata_max_age_ms: number(&age, 10_000, WAIT_MS_MAX)?,
        connection_timeout_ms: number(&timeout, 5000, WAIT_MS_MAX)?,
        retry_backoff_ms: number(&backoff, 100, WAIT_MS_MAX)?,
        fetch_wait_max_ms: number(&wait, 500, FETCH_WAIT_MS_MAX)?,
        fetch_min_bytes: number(&bytes_min, 1, FETCH_BYTES_MAX)?,
        fetch_max_bytes: number(&bytes_max, 8 << 20, FETCH_BYTES_MAX)?,
        fetch_partition_max_bytes: number(&partition_max, 4 << 20, FETCH_BYTES_MAX)?,
        max_bytes_per_second: number(&rate, 0, 1 << 50)?,
    })
}

fn number<T: TryFrom<u64> + Into<u64> + Copy>(field: &Field, default: T, max: T) -> Result<T, FileError> {
    let given = match field.text()? {
        "" | "0" => return Ok(default),
        text => text.parse::<u64>().ok().filter(|number| (1..=max.into()).contains(number)),
    };
    let out_of_range = || field.expected(format!("a whole number from 0 to {}", max.into()));
    given.and_then(|number| number.try_into().ok()).ok_or_else(out_of_range)
}

fn addresses(field: Field) -> Result<Vec<String>, FileError> {
    let missing = field.error("needs a value");
    let lists = field.items(|item| match Client::builder().set("bootstrap.servers", item.text()?) {
        Ok(_) => Ok(item.text()?.split([',', ' ']).filter(|it| !it.is_empty()).map(String::from).collect::<Vec<_>>()),
        Err(_) => Err(item.expected("a list of HOST:PORT")),
    });
    Some(lists?.concat()).filter(|addresses| !addresses.is_empty()).ok_or(missing)
}

fn secret(field: &Field) -> Result<Secret, FileError> {
    match field.text()? {
        HIDDEN => Err(field.error("is the placeholder that a description shows; give the secret itself")),
        text => Ok(Secret(text.into())),
    }
}

fn credentials(field: &Field) -> Result<Option<Login>, FileError> {
    let [scram, plain] = field.fields(["scram_configuration", "plain_configuration"])?;
    let password_in = |field: &Field| field.required_text().and_then(|_| secret(field));
    match (scram.has_value(), plain.has_value()) {
        (false, false) => Ok(None),
        (true, true) => Err(plain.error("is a second way to log in; keep one")),
        (true, false) => {
            let [username, password, mechanism] = scram.fields(["username", "password", "scram_mechanism"])?;
            let mechanisms = [("SCRAM_SHA_256", ScramMechanism::Sha256), ("SCRAM_SHA_512", ScramMechanism::Sha512)];
            Ok(Some(Login::Scram {
                username: username.required_text()?.into(),
                password: password_in(&password)?,
                scram_mechanism: mechanism.word(&mechanisms, ScramMechanism::Sha256)?,
            }))
        }
        (false, true) => {
            let [username, password] = plain.fields(["username", "password"])?;
            Ok(Some(Login::Plain { username: username.required_text()?.into(), password: password_in(&password)? }))
        }
    }
}

fn tls_options(field: &Field, attachments: &Attachments) -> Result<Option<TlsOptions>, FileError> {
    let [enabled, files, texts] = field.fields(["enabled", "tls_file_settings", "tls_pem_settings"])?;
    let (paths, texts) = (files.fields(["ca_path", "key_path", "cert_path"])?, texts.fields(["ca", "key", "cert"])?);
    if enabled.has_value() && !enabled.flag()? {
        return Ok(None);
    }
    let [ca, key, cert] = [0, 1, 2].map(|index| match (paths[index].text()?, secret(&texts[index])?) {
        ("", text) => Ok(text),
        (_, text) if !text.0.is_empty() => Err(texts[index].error("is also given as a path; keep one")),
        (path, _) => (attachments.get(path).cloned().map_or_else(|| read(path), Ok).map(Secret))
            .map_err(|cause| paths[index].error(format_args!("cannot be read on the broker: {cause}"))),
    });
    let pem = Pem { ca: ca?, key: key?, cert: cert? };
    if pem.key.0.is_empty() != pem.cert.0.is_empty() {
        return Err(field.error("needs both a certificate and its key, or neither"));
    }
    match enabled.flag()? {
        true => Ok(Some(TlsOptions { enabled: true, pem })),
        false if pem == Pem::default() => Ok(None),
        false => Err(field.error("has certificates, so it must say `enabled: true` or `enabled: false`")),
    }
}

fn read(path: &str) -> io::Result<String> {
    let metadata = std::fs::metadata(path)?;
    if !metadata.is_file() || !(1..=PEM_BYTES_MAX).contains(&metadata.len()) {
        return Err(io::Error::other(format!("it is not a file of 1 to {PEM_BYTES_MAX} bytes")));
    }
    io::read_to_string(File::open(path)?.take(PEM_BYTES_MAX))
}
